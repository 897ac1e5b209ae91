// The items with the largest dot products, over plain arrays. See docs/search.md.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "holdall/base/enum_names.h"

namespace holdall {

namespace detail {
class ExactSearch;
class GraphSearch;
}  // namespace detail

/// `automatic` is approximate from `kFewestApproximateItems` on.
enum class SearchMethod : std::uint8_t { automatic, exact, approximate };

constexpr auto enum_names(SearchMethod) {
  return std::to_array<std::string_view>({"auto", "exact", "approximate"});
}

inline constexpr std::int64_t kFewestApproximateItems = 200'000;

struct SearchOptions {
  SearchMethod method = SearchMethod::automatic;
  /// The share of the true top ten that an approximate search must find.
  double recall = 0.95;
  /// `[queries, dim]`: typical ones, on which that is measured. Without any, some items stand in for them.
  std::span<const float> sample_queries;
  /// Ends the building of an approximate index early, which leaves an exact one.
  std::stop_token stop;
};

struct SearchFilter {
  /// Query q never gets `excluded[excluded_offsets[q] .. excluded_offsets[q + 1])`. Both may be empty.
  std::span<const std::int64_t> excluded;
  std::span<const std::int64_t> excluded_offsets;
  /// If set, all queries choose among these alone, and the search is exact.
  std::optional<std::span<const std::int64_t>> candidates;
};

/// The arrays are `[queries, k]`, with the best first, and of equals the lower number. Only where the filter
/// leaves fewer than k items does a list end in item -1, with the score -infinity.
struct TopK {
  std::int64_t k = 0;
  std::vector<std::int64_t> items;
  std::vector<float> scores;
};

/// It keeps a copy of the items, which its own copies share. Threads may search it at once.
class SearchIndex {
 public:
  /// `items` is `[items, dim]`. Throws ValueError for a value that is not finite.
  SearchIndex(std::span<const float> items, std::int64_t dim, const SearchOptions& options = {});
  /// The same items, searched by another method.
  SearchIndex with(const SearchOptions& options) const;

  /// A score has the same bits whichever queries, threads and method it comes with.
  TopK search(std::span<const float> queries, std::int64_t k, const SearchFilter& filter = {}) const;

  std::int64_t size() const;
  std::int64_t dim() const;
  std::vector<float> vector(std::int64_t item) const;
  /// As it was measured. Unset if the search is exact.
  std::optional<double> recall() const;

 private:
  std::shared_ptr<const detail::ExactSearch> exact_;
  std::shared_ptr<const detail::GraphSearch> graph_;
};

}  // namespace holdall
