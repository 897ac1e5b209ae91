// Internal: for each row of a table, the share of its prior that each use carries: 1 over how often it occurs
// in training.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "holdall/model/network/network.h"
#include "holdall/model/training/id_hiding.h"

namespace holdall::detail {

/// Rows come commonest first, so most blocks of them have one count, and hold one value.
class Rarity {
 public:
  /// `hidden_share` is that of the ids which training gives to row 0.
  Rarity(const TableCoding& table, ModelKind model, float hidden_share) {
    // Hidden layers get a number's smooth curve from its quantile, so its bins need only what is beyond that.
    const float factor = table.kind == TableKind::bins && has_hidden_layers(model) ? 8 : 1;
    const std::span<const std::int64_t> counts = table.row_counts;
    for (std::size_t first = 0; first < counts.size(); first += kBlockRows) {
      const auto block = counts.subspan(first, std::min<std::size_t>(kBlockRows, counts.size() - first));
      const bool is_even =
          first != 0 && std::ranges::adjacent_find(block, std::not_equal_to()) == block.end();
      blocks_.push_back({static_cast<std::uint32_t>(values_.size()), is_even ? 0 : kBlockRows - 1});
      for (const std::int64_t count : block.first(is_even ? 1 : block.size()))
        values_.push_back(factor / static_cast<float>(std::max<std::int64_t>(count, 1)));
    }
    if (!hides_ids_of(table.kind, table.rows())) return;
    const auto hidden = hidden_share * static_cast<float>(std::reduce(counts.begin() + 1, counts.end()));
    values_.front() = 1 / std::max(static_cast<float>(counts.front()) + hidden, 1.0F);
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
