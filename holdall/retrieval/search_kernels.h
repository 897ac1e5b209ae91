// Internal: the products of queries and items, on the best instruction set.
#pragma once

#include <cstddef>
#include <span>

#include "holdall/retrieval/best_items.h"

namespace holdall::detail {

/// Items lie in panels of this many, each `[dim, kPanelItems]`, so that a vector holds one column of several.
inline constexpr std::size_t kPanelItems = 16;

struct PanelView {
  /// An even number of panels, which are padded with zeros.
  const float* values = nullptr;
  std::size_t items = 0;
  std::size_t dim = 0;
};

/// Offers every item to each query's list. `queries` is `[lists, dim]`.
void select_best(const PanelView& items, const float* queries, std::span<BestItems> lists);
/// With the bits that `select_best` gives it.
float score_of_item(const PanelView& items, const float* query, std::size_t item);

using DotProduct = float (*)(const float*, const float*, std::size_t);
DotProduct fastest_dot_product();

}  // namespace holdall::detail
