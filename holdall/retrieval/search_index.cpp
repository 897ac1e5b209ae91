#include "holdall/retrieval/search_index.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/retrieval/graph_search.h"

namespace holdall {
namespace {

using detail::fail;

// No sum of products of such values overflows.
constexpr float kLargestComponent = 1e15F;
constexpr std::int64_t kWidestItem = 65536;
// Between two rounds of queries, Ctrl-C gets its turn.
constexpr std::size_t kRoundQueries = 4096;

void check_vectors(std::span<const float> values, std::int64_t dim, std::string_view name) {
  if (values.size() % dim != 0)
    fail("{} has {} values, which are no whole vectors of {}", name, values.size(), dim);
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::abs(value) <= kLargestComponent; });
  if (bad != values.end())
    fail("{}[{}] holds {}, and values must be finite and at most 1e15 in size", name,
         (bad - values.begin()) / dim, *bad);
}

void check_item_numbers(std::span<const std::int64_t> numbers, std::int64_t items, std::string_view name) {
  const auto bad =
      std::ranges::find_if(numbers, [&](std::int64_t item) { return item < 0 || item >= items; });
  if (bad != numbers.end()) fail<IndexError>("{} holds {}, and there are {} items", name, *bad, items);
}

void check_filter(const SearchFilter& filter, std::size_t queries, std::int64_t items) {
  const std::span<const std::int64_t> offsets = filter.excluded_offsets;
  if ((!offsets.empty() || !filter.excluded.empty()) &&
      (offsets.size() != queries + 1 || offsets.front() != 0 ||
       offsets.back() != std::ssize(filter.excluded) || !std::ranges::is_sorted(offsets)))
    fail("excluded_offsets must be {} numbers that rise from 0 to {}", queries + 1, filter.excluded.size());
  check_item_numbers(filter.excluded, items, "excluded");
  if (filter.candidates) check_item_numbers(*filter.candidates, items, "candidates");
}

std::vector<std::int64_t> sorted_set(std::span<const std::int64_t> numbers) {
  std::vector<std::int64_t> set(numbers.begin(), numbers.end());
  std::ranges::sort(set);
  set.erase(std::ranges::unique(set).begin(), set.end());
  return set;
}

// With candidates, items go by their places among those.
std::vector<std::int64_t> excluded_for(const SearchFilter& filter, std::size_t query,
                                       std::span<const std::int64_t> candidates) {
  if (filter.excluded_offsets.empty()) return {};
  const std::int64_t first = filter.excluded_offsets[query];
  std::vector<std::int64_t> items =
      sorted_set(filter.excluded.subspan(first, filter.excluded_offsets[query + 1] - first));
  if (!filter.candidates) return items;
  std::erase_if(items, [&](std::int64_t item) { return !std::ranges::binary_search(candidates, item); });
  for (std::int64_t& item : items) item = std::ranges::lower_bound(candidates, item) - candidates.begin();
  return items;
}

}  // namespace

SearchIndex::SearchIndex(std::span<const float> items, std::int64_t dim, const SearchOptions& options) {
  if (dim < 1 || dim > kWidestItem) fail("an item must have from 1 to {} values, not {}", kWidestItem, dim);
  check_vectors(items, dim, "items");
  exact_ = std::make_shared<detail::ExactSearch>(items, dim);
  graph_ = with(options).graph_;
}

SearchIndex SearchIndex::with(const SearchOptions& options) const {
  if (std::isnan(options.recall) || options.recall <= 0 || options.recall > 1)
    fail("recall must be above 0 and at most 1, not {}", options.recall);
  check_vectors(options.sample_queries, dim(), "sample_queries");
  SearchIndex index = *this;
  index.graph_ = nullptr;
  if (options.method != SearchMethod::exact &&
      size() >= (options.method == SearchMethod::approximate ? 1 : kFewestApproximateItems))
    index.graph_ = detail::GraphSearch::build(exact_, options);
  return index;
}

TopK SearchIndex::search(std::span<const float> queries, std::int64_t k, const SearchFilter& filter) const {
  check_vectors(queries, dim(), "queries");
  const std::size_t count = queries.size() / dim();
  if (k < 1) fail("k must be at least 1, not {}", k);
  if (static_cast<std::size_t>(k) > detail::memory_limit() / 32 / std::max<std::size_t>(count, 1))
    fail("{} lists of {} items do not fit in memory", count, detail::format_count(k));
  check_filter(filter, count, size());

  const std::vector<std::int64_t> candidates =
      sorted_set(filter.candidates.value_or(std::span<const std::int64_t>()));
  std::optional<detail::ExactSearch> among;
  if (filter.candidates) among.emplace(*exact_, candidates);
  TopK top{k, std::vector<std::int64_t>(count * k, -1), std::vector<float>(count * k, -INFINITY)};
  for (std::size_t first = 0; first < count; first += kRoundQueries) {
    if (first != 0) detail::check_interrupt();
    std::vector<std::vector<std::int64_t>> excluded(std::min(kRoundQueries, count - first));
    std::vector<detail::BestItems> lists;
    lists.reserve(excluded.size());
    for (auto& its : excluded)
      lists.emplace_back(k, its = excluded_for(filter, first + lists.size(), candidates));
    const std::span<const float> some = queries.subspan(first * dim(), lists.size() * dim());
    among ? among->search(some, lists) : graph_ ? graph_->search(some, lists) : exact_->search(some, lists);
    for (std::size_t query = first; query < first + lists.size(); ++query)
      lists[query - first].write(&top.items[query * k], &top.scores[query * k]);
  }
  for (std::int64_t& item : top.items) item = among && item >= 0 ? candidates[item] : item;
  return top;
}

std::int64_t SearchIndex::size() const { return static_cast<std::int64_t>(exact_->size()); }

std::int64_t SearchIndex::dim() const { return static_cast<std::int64_t>(exact_->dim()); }

std::vector<float> SearchIndex::vector(std::int64_t item) const {
  check_item_numbers({&item, 1}, size(), "item");
  std::vector<float> values(dim());
  exact_->read(item, values.data());
  return values;
}

std::optional<double> SearchIndex::recall() const {
  return graph_ ? std::optional(graph_->recall()) : std::nullopt;
}

}  // namespace holdall
