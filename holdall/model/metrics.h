#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include <cmath>
#include <span>
#include <string>
#include <vector>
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

/// How much worse a model does when the values of one column are shuffled among the rows.
struct ColumnImportance {
  std::string column;
  /// In the log loss or the RMSE.
  double rise = 0;
  /// One standard error of that.
  double error = 0;
};

/// Rows count by their weight. What does not apply to the task is NaN, as is the AUC of a single class.
struct Metrics {  // NOLINT(misc-no-recursion): the labels' own metrics have no labels
  Task task = Task::classification;
  std::int64_t rows = 0;
  double auc = std::numeric_limits<double>::quiet_NaN();
  double logloss = std::numeric_limits<double>::quiet_NaN();
  double rmse = std::numeric_limits<double>::quiet_NaN();
  /// A recommender has only this, and its `rows` are the items to find.
  std::optional<RankingMetrics> ranking;
  /// With a group column: the mean AUC of the groups that have both classes, weighted by their rows.
  std::optional<double> group_auc;
  /// If it was asked for. The most important column is first.
  std::vector<ColumnImportance> importance;
  /// A model of several labels has only `rows` and these, each with its `label` set.
  std::vector<Metrics> labels;
  std::string label;

  /// Those of each label, however many there are.
  std::span<const Metrics> by_label() const {
    return labels.empty() ? std::span(this, 1) : std::span(labels);
  }
  std::span<Metrics> by_label() { return labels.empty() ? std::span(this, 1) : std::span(labels); }

  /// Lower is better. Of several labels, a regression counts by the logarithm of its RMSE, so that its unit
  /// makes no difference. A classifier counts by the root of its log loss, which gives a rare label some say.
  double loss() const {
    if (ranking) return 1 / (ranking->ndcg_at_100.value_or(ranking->lists.ndcg) + 1e-9);
    if (labels.empty()) return task == Task::classification ? logloss : rmse;
    double sum = 0;
    for (const Metrics& its : labels)
      sum += its.task == Task::classification ? 1.5 * std::sqrt(its.logloss) : std::log(its.rmse);
    return std::exp(sum / static_cast<double>(labels.size()));
  }
};

}  // namespace holdall
