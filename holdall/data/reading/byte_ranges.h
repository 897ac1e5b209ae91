// Internal: dividing the bytes of some files evenly among ranks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace holdall::detail {

/// Shorter ranges are not worth a rank's while.
inline constexpr std::uint64_t kLeastRangeBytes = std::uint64_t{1} << 16;

struct ByteRange {
  std::size_t file = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  int rank = 0;
};

/// Gives each range whole to the rank that has the least so far, the largest first. `loads` has each rank's
/// bytes, and grows.
void assign_whole_ranges(std::span<ByteRange> ranges, std::span<std::uint64_t> loads);

/// Cuts the ranges so that the ranks' loads end as even as they can. Each rank gets one run of consecutive
/// bytes, and the result is in the order of the files.
std::vector<ByteRange> split_ranges(std::span<const ByteRange> ranges, std::span<std::uint64_t> loads);

}  // namespace holdall::detail
