#include "holdall/retrieval/exact_search.h"

#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {
namespace {

constexpr std::int64_t kPackedItems = 4096;
// The queries that pass over the items together must stay in a core's second-level cache.
constexpr std::size_t kBlockValues = 96 << 10;
constexpr std::size_t kQueryGroup = 5;

// Returns the unit. The pairs of values go `stride` apart.
float round_vector(const float* values, std::size_t dim, std::int16_t* rounded, std::size_t stride) {
  // Scores of shorter ones would underflow.
  constexpr double kLeastLength = 1e-15;
  const double squares = std::transform_reduce(values, values + dim, 0.0, std::plus(),
                                               [](double value) { return value * value; });
  const auto unit = static_cast<float>(std::max(std::sqrt(squares), kLeastLength) / kRoundedLength);
  const double scale = 1.0 / unit;
  for (std::size_t column = 0; column < dim; ++column)
    rounded[column / 2 * stride + column % 2] =
        static_cast<std::int16_t>(values[column] * scale + std::copysign(0.5, values[column]));
  return unit;
}

}  // namespace

ExactSearch::ExactSearch(std::size_t items, std::size_t dim)
    : values_(items * dim),
      panels_(round_up(items, 2 * kPanelItems) * round_up(dim, 2)),
      units_(round_up(items, 2 * kPanelItems)),
      view_{values_.data(), items, dim, panels_.data(), units_.data()} {}

ExactSearch::ExactSearch(std::span<const float> items, std::size_t dim)
    : ExactSearch(items.size() / dim, dim) {
  fill([&](std::size_t item) { return &items[item * dim]; });
}

ExactSearch::ExactSearch(const ExactSearch& all, std::span<const std::int64_t> chosen)
    : ExactSearch(chosen.size(), all.dim()) {
  fill([&](std::size_t item) { return &all.values_[chosen[item] * dim()]; });
}

void ExactSearch::fill(const std::function<const float*(std::size_t)>& row_of) {
  parallel_ranges(static_cast<std::int64_t>(size()), kPackedItems, [&](std::size_t begin, std::size_t end) {
    for (std::size_t item = begin; item < end; ++item) {
      const float* const values = row_of(item);
      std::copy_n(values, dim(), &values_[item * dim()]);
      const std::size_t place = item / kPanelItems * kPanelItems * view_.pairs() + item % kPanelItems;
      units_[item] = round_vector(values, dim(), &panels_[2 * place], 2 * kPanelItems);
    }
  });
}

void ExactSearch::read(std::size_t item, float* values) const {
  std::copy_n(&values_[item * dim()], dim(), values);
}

void ExactSearch::search(std::span<const float> queries, std::span<BestItems> lists) const {
  const std::size_t blocks = round_up(lists.size() * dim() / kBlockValues + 1, get_num_threads());
  const std::size_t block = round_up(lists.size() / blocks + 1, kQueryGroup);
  parallel_ranges(
      std::ssize(lists), static_cast<std::int64_t>(block), [&](std::size_t begin, std::size_t end) {
        const float* const values = &queries[begin * dim()];
        std::vector<std::int16_t> rounded((end - begin) * 2 * view_.pairs());
        std::vector<float> units(end - begin);
        for (std::size_t query = 0; query < units.size(); ++query)
          units[query] = round_vector(values + query * dim(), dim(), &rounded[query * 2 * view_.pairs()], 2);
        select_best(view_, {values, units.size(), dim(), rounded.data(), units.data()}, &lists[begin]);
      });
}

}  // namespace holdall::detail
