// Internal: for each row of a table, the share of its prior that each use carries: 1 over how often it occurs
// in training.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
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
    std::vector<std::int64_t> block;
    const auto close_block = [&] {
      const bool is_even =
          !blocks_.empty() && std::ranges::adjacent_find(block, std::not_equal_to()) == block.end();
      blocks_.push_back({static_cast<std::uint32_t>(values_.size()), is_even ? 0 : kBlockRows - 1});
      for (const std::int64_t count : std::span(block).first(is_even ? 1 : block.size()))
        values_.push_back(factor / static_cast<float>(std::max<std::int64_t>(count, 1)));
      block.clear();
    };
    std::int64_t unknown_uses = 0;
    std::int64_t known_uses = 0;
    table.for_each_count([&](std::int64_t count) {
      (blocks_.empty() && block.empty() ? unknown_uses : known_uses) += count;
      block.push_back(count);
      if (block.size() == kBlockRows) close_block();
    });
    if (!block.empty()) close_block();
    if (!hides_ids_of(table.kind, table.rows())) return;
    const float hidden = hidden_share * static_cast<float>(known_uses);
    values_.front() = 1 / std::max(static_cast<float>(unknown_uses) + hidden, 1.0F);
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
