#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>

namespace holdall {

/// A read-only view of int32 or int64 values.
class IndexSpan {
 public:
  IndexSpan() = default;

  template <std::ranges::contiguous_range Range, class T = std::ranges::range_value_t<Range>>
    requires std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t>
  IndexSpan(const Range& values)
      : data_(std::ranges::data(values)), size_(std::ranges::size(values)), wide_(sizeof(T) == 8) {}

  const void* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool is_int64() const { return wide_; }

  std::int64_t operator[](std::size_t position) const {
    return wide_ ? static_cast<const std::int64_t*>(data_)[position]
                 : static_cast<const std::int32_t*>(data_)[position];
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = true;
};

/// Bags of ids, feature by feature. The operator never writes these arrays, and needs them only
/// until `forward` returns.
struct Batch {
  IndexSpan indices;
  /// Bag b holds `indices[offsets[b] .. offsets[b + 1])`. There is one more offset than there are bags.
  IndexSpan offsets;
  /// A factor for each id, or empty.
  std::span<const float> weights;
  /// Empty when all features have one batch size. Otherwise `[features, ranks]`: how many bags each
  /// feature has for each rank, where a plain batch has one rank.
  IndexSpan batch_sizes;
};

}  // namespace holdall
