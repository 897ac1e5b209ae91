// Internal: a recommender's lists, by the numbers of its items.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "holdall/data/interactions/catalogue.h"
#include "holdall/data/interactions/histories.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/retrieval/search_index.h"

namespace holdall::detail {

/// All that one list depends on.
struct UserState {
  /// Of the id, for the side files.
  std::uint64_t key = 0;
  /// In their order. Without any, the user gets the popular items.
  std::vector<std::uint32_t> positives;
  std::vector<std::int64_t> excluded;
  /// How many of the interactions that were added name no item of the catalogue.
  std::int64_t unknown_items = 0;
};

/// Unset means the whole catalogue.
using Candidates = std::optional<std::span<const std::int64_t>>;

/// It has the items' vectors as they were when it was made. Threads may share it. With several ranks, making
/// it and `vectors_of` are collectives.
class ItemRanker {
 public:
  /// The three must outlive it.
  ItemRanker(const InferenceModel& its_model, const Catalogue& its_catalogue, const Histories& histories);

  /// `added` came after what the histories have, and is in order.
  UserState state_of(std::uint64_t user, std::span<const Interaction> added, bool keeps_seen) const;
  /// The queries for `index`: each is a vector of length 1, followed by a 1.
  std::vector<float> vectors_of(std::span<const UserState> users) const;
  /// `search` is `index`, or one that was made from it.
  TopK rank(std::span<const UserState> users, std::int64_t k, Candidates candidates,
            const SearchIndex& search) const;
  /// A score is the share of the known users who have the item.
  TopK rank_by_popularity(std::span<const UserState> users, std::int64_t k, Candidates candidates) const;

  const InferenceModel& model;
  const Catalogue& catalogue;
  const std::vector<std::int64_t> popularity;
  /// Exact. An item's vector of length 1 is followed by what its popularity adds to a score.
  const SearchIndex index;

 private:
  std::vector<std::int64_t> by_popularity(std::vector<std::int64_t> items) const;

  const Histories& histories_;
  std::vector<std::int64_t> most_popular_;
};

/// Sorts by user, and each user's by time. Of equal times, the earlier row comes first.
void sort_by_user(std::vector<Interaction>& log);
/// Of a log that is sorted so.
std::span<const Interaction> rows_of_user(std::span<const Interaction> log, std::uint64_t user);

}  // namespace holdall::detail
