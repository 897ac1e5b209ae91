// Internal: approximate search in hnswlib's graph of near items.
#pragma once

#include <memory>

#include "holdall/retrieval/exact_search.h"
#include "holdall/retrieval/search_index.h"

namespace holdall::detail {

class GraphSearch {
 public:
  /// Null if it is stopped, or if it cannot reach the recall faster than an exact search. It logs which.
  static std::shared_ptr<const GraphSearch> build(std::shared_ptr<const ExactSearch> items,
                                                  const SearchOptions& options);

  explicit GraphSearch(std::shared_ptr<const ExactSearch> items);
  ~GraphSearch();

  /// As for `ExactSearch`, which fills the lists that the graph cannot.
  void search(std::span<const float> queries, std::span<BestItems> lists) const;
  double recall() const { return recall_; }

 private:
  struct Graph;

  bool add_items(const std::stop_token& stop);
  /// Finds the least breadth that reaches the recall.
  bool calibrate(const SearchOptions& options);
  std::size_t widest() const;

  std::shared_ptr<const ExactSearch> items_;
  std::unique_ptr<Graph> graph_;
  /// How many items a search for the top ten keeps in view: hnswlib's `ef`.
  std::size_t breadth_ = 0;
  double recall_ = 0;
};

}  // namespace holdall::detail
