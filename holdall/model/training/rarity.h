// Internal: for each row of a table, 1 over how often it occurs in the training data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace holdall::detail {

/// Rows come commonest first, so most blocks of them have one count, and hold one value.
class Rarity {
 public:
  explicit Rarity(std::span<const std::int64_t> counts) {
    for (std::size_t first = 0; first < counts.size(); first += kBlockRows) {
      const auto block = counts.subspan(first, std::min<std::size_t>(kBlockRows, counts.size() - first));
      const bool is_even = std::ranges::adjacent_find(block, std::not_equal_to()) == block.end();
      blocks_.push_back({static_cast<std::uint32_t>(values_.size()), is_even ? 0 : kBlockRows - 1});
      for (const std::int64_t count : block.first(is_even ? 1 : block.size()))
        values_.push_back(1 / static_cast<float>(std::max<std::int64_t>(count, 1)));
    }
  }

  float operator[](std::uint32_t row) const {
    const Block block = blocks_[row / kBlockRows];
    return values_[block.start + (row & block.mask)];
  }

 private:
  static constexpr std::uint32_t kBlockRows = 256;
  struct Block {
    std::uint32_t start;
    std::uint32_t mask;
  };

  std::vector<Block> blocks_;
  std::vector<float> values_;
};

}  // namespace holdall::detail
