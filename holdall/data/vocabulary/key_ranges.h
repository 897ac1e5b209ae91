// Internal: putting keys in order across ranks, of which none holds them all.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/source/ranks.h"

namespace holdall::detail {

/// Keys are hashes, so equal ranges hold about equally many. A lower rank has lower keys.
constexpr int rank_of_key(std::uint64_t key, int ranks) {
  return static_cast<int>((key >> 32) * static_cast<std::uint64_t>(ranks) >> 32);
}

/// A collective. Returns all ranks' items whose `key` is in this rank's range, in no order.
template <class T>
std::vector<T> send_to_key_ranges(const Ranks& ranks, std::string what, std::vector<T> items) {
  if (ranks.is_alone()) return items;
  const int size = ranks.group().size();
  if (!std::ranges::is_sorted(items, {}, &T::key)) std::ranges::sort(items, {}, &T::key);
  std::vector<std::span<const std::byte>> parts;
  for (std::span<const T> rest = items; std::ssize(parts) < size;) {
    const auto end = std::ranges::partition_point(
        rest, [&](const T& item) { return rank_of_key(item.key, size) <= std::ssize(parts); });
    parts.push_back(std::as_bytes(std::span(rest.begin(), end)));
    rest = {end, rest.end()};
  }
  Exchange exchange;
  exchange.start_all_to_all(ranks.group(), std::move(what), parts, nullptr);
  exchange.wait();
  std::size_t count = 0;
  for (int rank = 0; rank < size; ++rank) count += exchange.values_from<T>(rank).size();
  std::vector<T> own;
  own.reserve(count);
  for (int rank = 0; rank < size; ++rank) {
    const std::span<const T> theirs = exchange.values_from<T>(rank);
    own.insert(own.end(), theirs.begin(), theirs.end());
  }
  return own;
}

/// Some items in turn that have one value.
struct ValueRun {
  std::int64_t value = 0;
  std::int64_t length = 0;
};

inline void extend_runs(std::vector<ValueRun>& runs, ValueRun more) {
  if (runs.empty() || runs.back().value != more.value) runs.push_back({more.value});
  runs.back().length += more.length;
}

/// The first items of all ranks by descending value, and for equal values by rank.
struct MergedOrder {
  /// A collective. `own` are the runs of this rank's items, by descending value. It keeps `most` items.
  MergedOrder(const Ranks& ranks, std::span<const ValueRun> own, std::int64_t most);

  std::vector<ValueRun> runs;
  /// The places from 0 of those of this rank's items that are kept, which are its first.
  std::vector<std::uint32_t> places;
};

}  // namespace holdall::detail
