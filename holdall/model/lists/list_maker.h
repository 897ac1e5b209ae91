// Internal: what a `Recommender` holds and does, for any input: files, frames and rows.
#pragma once

#include <mutex>
#include <stop_token>

#include "holdall/model/lists/list_job.h"
#include "holdall/model/lists/reranker.h"

namespace holdall::detail {

class ListMaker {
 public:
  ListMaker(Model model, const SearchSettings& search, const std::optional<Model>& ranker);

  /// For a caller with many searches to come: builds an approximate index, if the settings and the
  /// catalogue's size call for one. Other threads search exactly until it is ready.
  void prepare_search(const std::stop_token& stop = {});

  void recommend(const ListInputs& inputs, const ListHandler& consume);
  void similar(std::span<const std::string> items, int k, const ListHandler& consume,
               const ProgressHandler& progress);
  Metrics evaluate(const Inputs& targets, int k, const Inputs& history,
                   const std::optional<ReadOptions>& read, const ProgressHandler& progress) const;

 private:
  SearchIndex index_for(std::size_t lists);
  /// A list is never longer than the catalogue.
  std::int64_t length_for(int k) const;
  /// How many items to search for, of which a ranker keeps k.
  std::int64_t shortlist_for(int k) const;
  ItemList list_of(std::string owner, const TopK& top, std::size_t query) const;
  /// For these users of the job, who have the same candidates.
  std::vector<ItemList> lists_for(const ListJob& job, std::size_t first, std::size_t count,
                                  const ListRequest& request, const SearchIndex& index) const;

  const Model model_;
  const SearchSettings search_;
  const std::optional<Reranker> reranker_;
  const Catalogue catalogue_;
  const std::vector<std::string> item_texts_;
  const ItemRanker ranker_;
  std::once_flag preparing_;
  std::mutex mutex_;
  SearchIndex index_;
};

}  // namespace holdall::detail
