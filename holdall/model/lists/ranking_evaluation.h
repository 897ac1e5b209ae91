// Internal: scoring a recommender's lists, over all of its ranks.
#pragma once

#include "holdall/data/interactions/interaction_data.h"
#include "holdall/data/progress.h"
#include "holdall/model/lists/item_ranker.h"
#include "holdall/model/recommender.h"

namespace holdall::detail {

/// How many lists of this length are made at once.
std::size_t lists_per_round(std::int64_t k);

struct RankingEvaluation {
  const Targets& targets;
  /// Sorted by `sort_by_user`.
  std::span<const Interaction> history;
  int k = kDefaultListLength;
  bool finds_ndcg_at_100 = false;
  /// Whether to warn of users and targets that no list of the model's can serve.
  bool warns = false;
  ProgressHandler progress;
};

/// It ranks the whole catalogue, exactly.
Metrics evaluate_lists(const ItemRanker& ranker, const RankingEvaluation& evaluation);

}  // namespace holdall::detail
