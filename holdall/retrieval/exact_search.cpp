#include "holdall/retrieval/exact_search.h"

#include "holdall/base/parallel.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {
namespace {

constexpr std::int64_t kPackedItems = 4096;
// The queries that pass over the items together must stay in a core's second-level cache.
constexpr std::size_t kBlockValues = 48 << 10;
constexpr std::size_t kQueryGroup = 6;

}  // namespace

ExactSearch::ExactSearch(std::size_t items, std::size_t dim)
    : panels_(round_up(items, 2 * kPanelItems) * dim), view_{panels_.data(), items, dim} {}

ExactSearch::ExactSearch(std::span<const float> items, std::size_t dim)
    : ExactSearch(items.size() / dim, dim) {
  parallel_ranges(static_cast<std::int64_t>(size()), kPackedItems, [&](std::size_t begin, std::size_t end) {
    for (std::size_t item = begin; item < end; ++item) {
      for (std::size_t column = 0; column < dim; ++column) at(item, column) = items[item * dim + column];
    }
  });
}

ExactSearch::ExactSearch(const ExactSearch& all, std::span<const std::int64_t> chosen)
    : ExactSearch(chosen.size(), all.dim()) {
  parallel_ranges(std::ssize(chosen), kPackedItems, [&](std::size_t begin, std::size_t end) {
    for (std::size_t item = begin; item < end; ++item) {
      for (std::size_t column = 0; column < dim(); ++column) at(item, column) = all.at(chosen[item], column);
    }
  });
}

void ExactSearch::read(std::size_t item, float* values) const {
  for (std::size_t column = 0; column < dim(); ++column) values[column] = at(item, column);
}

void ExactSearch::search(std::span<const float> queries, std::span<BestItems> lists) const {
  const std::size_t even_share = lists.size() / get_num_threads() + 1;
  const std::size_t block = round_up(std::min(kBlockValues / dim() + 1, even_share), kQueryGroup);
  parallel_ranges(std::ssize(lists), static_cast<std::int64_t>(block),
                  [&](std::size_t begin, std::size_t end) {
                    select_best(view_, &queries[begin * dim()], lists.subspan(begin, end - begin));
                  });
}

}  // namespace holdall::detail
