#include "holdall/retrieval/search_kernels.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/retrieval/search_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using ItemTag = hn::CappedTag<float, kPanelItems>;
using Scores = hn::Vec<ItemTag>;

constexpr ItemTag kItems;
constexpr std::size_t kItemLanes = hn::MaxLanes(ItemTag());
// With two vectors of items, their sums fill twelve of AVX2's sixteen registers.
constexpr std::size_t kTileQueries = 6;

HWY_INLINE const float* column_of(const PanelView& items, std::size_t item) {
  return items.values + item / kPanelItems * kPanelItems * items.dim + item % kPanelItems;
}

HWY_NOINLINE void offer_lanes(const float* scores, std::size_t first, std::size_t end, BestItems& list) {
  for (std::size_t item = first; item < std::min(first + 2 * kItemLanes, end); ++item) {
    if (scores[item - first] >= list.threshold())
      list.offer(static_cast<std::int64_t>(item), scores[item - first]);
  }
}

// The scores leave their registers only if one of them may be among the best.
template <std::size_t kQueries>
HWY_INLINE void score_tile(const PanelView& items, std::size_t first, const float* queries,
                           BestItems* lists) {
  const std::size_t dim = items.dim;
  const float* left = column_of(items, first);
  const float* right = column_of(items, first + kItemLanes);
  Scores sums[2 * kQueries];
  for (Scores& sum : sums) sum = hn::Zero(kItems);
  for (std::size_t column = 0; column < dim; ++column) {
    const Scores low = hn::Load(kItems, left + column * kPanelItems);
    const Scores high = hn::Load(kItems, right + column * kPanelItems);
#pragma GCC unroll 6
    for (std::size_t query = 0; query < kQueries; ++query) {
      const Scores factor = hn::Set(kItems, queries[query * dim + column]);
      sums[2 * query] = hn::MulAdd(low, factor, sums[2 * query]);
      sums[2 * query + 1] = hn::MulAdd(high, factor, sums[2 * query + 1]);
    }
  }
#pragma GCC unroll 6
  for (std::size_t query = 0; query < kQueries; ++query) {
    const Scores threshold = hn::Set(kItems, lists[query].threshold());
    // Items come in their order, so one that only equals the worst loses to it.
    if (hn::AllFalse(kItems, hn::Gt(hn::Max(sums[2 * query], sums[2 * query + 1]), threshold))) continue;
    std::array<float, 2 * kItemLanes> scores;
    hn::StoreU(sums[2 * query], kItems, scores.data());
    hn::StoreU(sums[2 * query + 1], kItems, scores.data() + kItemLanes);
    offer_lanes(scores.data(), first, items.items, lists[query]);
  }
}

// A tile's items stay in the first-level cache while all queries pass them.
void select_best(const PanelView items, const float* queries, std::span<BestItems> lists) {
  for (std::size_t first = 0; first < items.items; first += 2 * kItemLanes) {
    std::size_t query = 0;
    for (; query + kTileQueries <= lists.size(); query += kTileQueries)
      score_tile<kTileQueries>(items, first, queries + query * items.dim, &lists[query]);
    for (; query < lists.size(); ++query)
      score_tile<1>(items, first, queries + query * items.dim, &lists[query]);
  }
}

float score_of_item(const PanelView items, const float* query, std::size_t item) {
  const float* values = column_of(items, item - item % kItemLanes);
  Scores sum = hn::Zero(kItems);
  for (std::size_t column = 0; column < items.dim; ++column)
    sum = hn::MulAdd(hn::Load(kItems, values + column * kPanelItems), hn::Set(kItems, query[column]), sum);
  std::array<float, kItemLanes> scores;
  hn::StoreU(sum, kItems, scores.data());
  return scores[item % kItemLanes];
}

float dot_product(const float* left, const float* right, std::size_t dim) {
  Scores even = hn::Zero(kItems);
  Scores odd = hn::Zero(kItems);
  std::size_t column = 0;
  for (; column + 2 * kItemLanes <= dim; column += 2 * kItemLanes) {
    even = hn::MulAdd(hn::LoadU(kItems, left + column), hn::LoadU(kItems, right + column), even);
    odd = hn::MulAdd(hn::LoadU(kItems, left + column + kItemLanes),
                     hn::LoadU(kItems, right + column + kItemLanes), odd);
  }
  float sum = hn::GetLane(hn::SumOfLanes(kItems, even + odd));
  for (; column < dim; ++column) sum += left[column] * right[column];
  return sum;
}

DotProduct fastest_dot_product() { return dot_product; }

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(select_best);
HWY_EXPORT(score_of_item);
HWY_EXPORT(fastest_dot_product);

void select_best(const PanelView& items, const float* queries, std::span<BestItems> lists) {
  HWY_DYNAMIC_DISPATCH(select_best)(items, queries, lists);
}

float score_of_item(const PanelView& items, const float* query, std::size_t item) {
  return HWY_DYNAMIC_DISPATCH(score_of_item)(items, query, item);
}

DotProduct fastest_dot_product() { return HWY_DYNAMIC_DISPATCH(fastest_dot_product)(); }

}  // namespace holdall::detail
#endif
