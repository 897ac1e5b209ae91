#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "holdall/data/schema.h"

namespace holdall {

/// Means over the users. docs/recommenders.md defines them.
struct ListScores {
  double recall = 0;
  double ndcg = 0;
  double hit_rate = 0;
};

struct RankingMetrics {
  std::int64_t users = 0;
  int k = 0;
  ListScores lists;
  /// The share of the catalogue that is in some list.
  double coverage = 0;
  /// Of lists of the most popular items that each user has not seen.
  ListScores popular;
  /// Training stops early by this, as it varies less by chance. It is set for validation rows.
  std::optional<double> ndcg_at_100;
};

/// Rows count by their weight. What does not apply to the task is NaN, as is the AUC of a single class.
struct Metrics {
  Task task = Task::classification;
  std::int64_t rows = 0;
  double auc = std::numeric_limits<double>::quiet_NaN();
  double logloss = std::numeric_limits<double>::quiet_NaN();
  double rmse = std::numeric_limits<double>::quiet_NaN();
  /// A recommender has only this, and its `rows` are the items to find.
  std::optional<RankingMetrics> ranking;

  /// Lower is better.
  double loss() const {
    if (ranking) return 1 / (ranking->ndcg_at_100.value_or(ranking->lists.ndcg) + 1e-9);
    return task == Task::classification ? logloss : rmse;
  }
};

}  // namespace holdall
