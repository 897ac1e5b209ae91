#include "holdall/retrieval/search_kernels.h"

#include <array>
#include <cmath>
#include <cstring>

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
// With two vectors of items, one more would not fit the sixteen registers of AVX2.
constexpr std::size_t kTileQueries = 5;

HWY_NOINLINE float dot_product(const float* left, const float* right, std::size_t dim) {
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

using SumTag = hn::RebindToSigned<ItemTag>;
using Sums = hn::Vec<SumTag>;

constexpr SumTag kSums;

// Each lane holds two values of 16 bits.
HWY_INLINE Sums products_of_pairs(Sums left, Sums right) {
#if HWY_TARGET == HWY_SCALAR
  const auto low = [](Sums pair) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  return low(left) * low(right) + hn::ShiftRight<16>(left) * hn::ShiftRight<16>(right);
#else
  const hn::Repartition<std::int16_t, SumTag> halves;
  Sums second = hn::Zero(kSums);
  const Sums first = hn::ReorderWidenMulAccumulate(kSums, hn::BitCast(halves, left),
                                                   hn::BitCast(halves, right), hn::Zero(kSums), second);
  return hn::RearrangeToOddPlusEven(first, second);
#endif
}

HWY_INLINE const std::int32_t* pairs_of(const RoundedVectors& items, std::size_t item) {
  return reinterpret_cast<const std::int32_t*>(items.rounded) +
         item / kPanelItems * kPanelItems * items.pairs() + item % kPanelItems;
}

// The most that a score, in the two vectors' units, exceeds their rounded product. Rounding moves each by at
// most half the root of `dim`, and a score's own rounding errors are below `dim` parts in 2^23.
float slack_for(std::size_t dim) {
  const double moved = std::sqrt(static_cast<double>(dim)) / 2;
  return static_cast<float>(moved * (2 * kRoundedLength + moved) +
                            static_cast<double>(dim + 8) * 0x1p-23 * kRoundedLength * kRoundedLength);
}

struct TileJob {
  const RoundedVectors& items;
  const RoundedVectors& queries;
  BestItems* lists;
  float slack;
  /// Each list's threshold, in its query's units.
  float* thresholds;
};

HWY_NOINLINE void offer_lanes(const TileJob& job, const float* bounds, std::size_t first, std::size_t query) {
  const std::size_t dim = job.items.dim;
  BestItems& list = job.lists[query];
  for (std::size_t item = first; item < std::min(first + 2 * kItemLanes, job.items.count); ++item) {
    if (bounds[item - first] < job.thresholds[query]) continue;
    const float score = dot_product(job.queries.values + query * dim, job.items.values + item * dim, dim);
    list.offer(static_cast<std::int64_t>(item), score);
    job.thresholds[query] = list.threshold() / job.queries.units[query];
  }
}

// Inlined, its sums would not stay in registers.
template <std::size_t kQueries>
HWY_NOINLINE void multiply_tile(const TileJob& job, std::size_t first, std::size_t first_query,
                                std::int32_t* products) {
  const std::size_t pairs = job.items.pairs();
  const std::int32_t* left = pairs_of(job.items, first);
  const std::int32_t* right = pairs_of(job.items, first + kItemLanes);
  const std::int16_t* queries = job.queries.rounded + first_query * pairs * 2;
  Sums sums[2 * kQueries];
  for (Sums& sum : sums) sum = hn::Zero(kSums);
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const Sums low = hn::Load(kSums, left + pair * kPanelItems);
    const Sums high = hn::Load(kSums, right + pair * kPanelItems);
#pragma GCC unroll 6
    for (std::size_t query = 0; query < kQueries; ++query) {
      std::int32_t values = 0;
      std::memcpy(&values, queries + 2 * (query * pairs + pair), sizeof values);
      const Sums factors = hn::Set(kSums, values);
      sums[2 * query] += products_of_pairs(low, factors);
      sums[2 * query + 1] += products_of_pairs(high, factors);
    }
  }
#pragma GCC unroll 12
  for (std::size_t sum = 0; sum < 2 * kQueries; ++sum)
    hn::StoreU(sums[sum], kSums, products + sum * kItemLanes);
}

template <std::size_t kQueries>
HWY_INLINE void score_tile(const TileJob& job, std::size_t first, std::size_t first_query) {
  std::array<std::int32_t, 2 * kQueries * kItemLanes> products;
  multiply_tile<kQueries>(job, first, first_query, products.data());
  const auto bound_of = [&](std::size_t sum, std::size_t item) HWY_ATTR {
    return (hn::ConvertTo(kItems, hn::LoadU(kSums, &products[sum * kItemLanes])) +
            hn::Set(kItems, job.slack)) *
           hn::Load(kItems, job.items.units + item);
  };
#pragma GCC unroll 6
  for (std::size_t query = 0; query < kQueries; ++query) {
    const Scores low = bound_of(2 * query, first);
    const Scores high = bound_of(2 * query + 1, first + kItemLanes);
    if (hn::AllTrue(kItems, hn::Lt(hn::Max(low, high), hn::Set(kItems, job.thresholds[first_query + query]))))
      continue;
    std::array<float, 2 * kItemLanes> bounds;
    hn::StoreU(low, kItems, bounds.data());
    hn::StoreU(high, kItems, bounds.data() + kItemLanes);
    offer_lanes(job, bounds.data(), first, first_query + query);
  }
}

// A tile's items stay in the first-level cache while all queries pass them.
void select_best(const RoundedVectors items, const RoundedVectors queries, BestItems* lists) {
  std::vector<float> thresholds(queries.count, -INFINITY);
  const TileJob job{items, queries, lists, slack_for(items.dim), thresholds.data()};
  for (std::size_t first = 0; first < items.count; first += 2 * kItemLanes) {
    std::size_t query = 0;
    for (; query + kTileQueries <= queries.count; query += kTileQueries)
      score_tile<kTileQueries>(job, first, query);
    for (; query < queries.count; ++query) score_tile<1>(job, first, query);
  }
}

DotProduct fastest_dot_product() { return dot_product; }

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(select_best);
HWY_EXPORT(fastest_dot_product);

void select_best(const RoundedVectors& items, const RoundedVectors& queries, BestItems* lists) {
  HWY_DYNAMIC_DISPATCH(select_best)(items, queries, lists);
}

DotProduct fastest_dot_product() { return HWY_DYNAMIC_DISPATCH(fastest_dot_product)(); }

}  // namespace holdall::detail
#endif
