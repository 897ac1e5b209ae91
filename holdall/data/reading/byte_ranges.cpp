#include "holdall/data/reading/byte_ranges.h"

#include <algorithm>
#include <numeric>

namespace holdall::detail {
namespace {

std::uint64_t bytes_of(const ByteRange& range) { return range.end - range.begin; }

// The load up to which `bytes` more would fill the ranks that have less.
std::uint64_t level_after(std::uint64_t bytes, std::span<const std::uint64_t> loads) {
  std::vector<std::uint64_t> sorted(loads.begin(), loads.end());
  std::ranges::sort(sorted);
  std::size_t filled = 0;
  for (; filled == 0 || (filled < sorted.size() && sorted[filled] < bytes / filled); ++filled)
    bytes += sorted[filled];
  return (bytes + filled - 1) / filled;
}

}  // namespace

void assign_whole_ranges(std::span<ByteRange> ranges, std::span<std::uint64_t> loads) {
  std::vector<ByteRange*> by_size;
  by_size.reserve(ranges.size());
  for (ByteRange& range : ranges) by_size.push_back(&range);
  std::ranges::stable_sort(by_size, std::greater(), [](const ByteRange* range) { return bytes_of(*range); });
  for (ByteRange* range : by_size) {
    range->rank = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    loads[range->rank] += bytes_of(*range);
  }
}

std::vector<ByteRange> split_ranges(std::span<const ByteRange> ranges, std::span<std::uint64_t> loads) {
  const std::uint64_t level = level_after(
      std::transform_reduce(ranges.begin(), ranges.end(), std::uint64_t{0}, std::plus(), bytes_of), loads);
  std::vector<ByteRange> parts;
  int rank = -1;
  // What the current rank may still take. It is below 0 if the ranks so far have taken too much.
  std::int64_t room = 0;
  for (ByteRange rest : ranges) {
    while (rest.begin < rest.end) {
      const auto least = static_cast<std::int64_t>(std::min(bytes_of(rest), kLeastRangeBytes));
      while (rank + 1 < std::ssize(loads) && 2 * room < least)
        room += static_cast<std::int64_t>(level - std::min(level, loads[++rank]));
      std::uint64_t bytes = std::max(room, least);
      if (rank + 1 == std::ssize(loads) || bytes + kLeastRangeBytes > bytes_of(rest)) bytes = bytes_of(rest);
      parts.push_back({rest.file, rest.begin, rest.begin + bytes, rank});
      rest.begin += bytes;
      loads[rank] += bytes;
      room -= static_cast<std::int64_t>(bytes);
    }
  }
  return parts;
}

}  // namespace holdall::detail
