// Internal: the products of queries and items, on the best instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "holdall/retrieval/best_items.h"

namespace holdall::detail {

/// Rounded items lie in panels of this many, each `[pairs of columns, kPanelItems, 2]`.
inline constexpr std::size_t kPanelItems = 16;
/// A vector is rounded to whole numbers at this length, so that no product of two overflows 32 bits.
inline constexpr double kRoundedLength = 32000;

/// Whole numbers are multiplied twice as fast. Their products rule out nearly all items, and only the rest
/// are scored.
struct RoundedVectors {
  std::size_t pairs() const { return (dim + 1) / 2; }

  /// `[count, dim]`.
  const float* values = nullptr;
  std::size_t count = 0;
  std::size_t dim = 0;
  /// Those of items are an even number of panels, and those of queries `[count, pairs, 2]`. Both are padded
  /// with zeros.
  const std::int16_t* rounded = nullptr;
  /// For each vector, what 1 stands for among its rounded values.
  const float* units = nullptr;
};

/// Gives each query's list the items that it would keep if it were offered all, with the scores of
/// `fastest_dot_product`.
void select_best(const RoundedVectors& items, const RoundedVectors& queries, BestItems* lists);

using DotProduct = float (*)(const float*, const float*, std::size_t);
DotProduct fastest_dot_product();

}  // namespace holdall::detail
