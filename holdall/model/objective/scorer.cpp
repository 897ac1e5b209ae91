#include "holdall/model/objective/scorer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

void Scorer::join(const distributed::ProcessGroup& group) {
  rows_ = all_reduce(group, rows_);
  weight_ = all_reduce(group, weight_);
  loss_ = all_reduce(group, loss_);
}

double Scorer::mean_loss() const {
  if (rows_ != 0 && weight_ == 0) fail("all {} rows to be scored have weight 0", rows_);
  return loss_ / weight_;
}

void RegressionScorer::add(float prediction, float label, float weight) {
  const double error = static_cast<double>(prediction) - label;
  add_loss(weight * error * error, weight);
}

Metrics RegressionScorer::finish() {
  return {.task = Task::regression, .rows = rows(), .rmse = std::sqrt(mean_loss())};
}

void ClassificationScorer::add(float prediction, float label, float weight) {
  const double predicted = prediction;
  add_loss(-weight * std::log(label != 0 ? predicted : 1 - predicted), weight);
  if (!std::isnan(prediction)) (label != 0 ? positives_ : negatives_).push_back({prediction, weight});
  if (rows() > kMostExactRows && rows() % 4096 == 1) move_to_bins();
}

void ClassificationScorer::move_to_bins() {
  // Predictions are clamped to logits within this.
  constexpr double kLargestLogit = 16;
  constexpr double kBins = 1 << 20;
  bins_.resize(2 * static_cast<std::size_t>(kBins));
  for (const bool is_positive : {false, true}) {
    for (const auto& [prediction, weight] : std::exchange(is_positive ? positives_ : negatives_, {})) {
      const double place = (std::log(prediction / (1.0 - prediction)) / kLargestLogit + 1) / 2 * kBins;
      bins_[2 * static_cast<std::size_t>(std::clamp(place, 0.0, kBins - 1)) + (is_positive ? 1 : 0)] +=
          weight;
    }
  }
}

double ClassificationScorer::area_from_bins() {
  move_to_bins();
  double below = 0;
  double area = 0;
  double positive_weight = 0;
  for (std::size_t bin = 0; bin < bins_.size(); bin += 2) {
    area += bins_[bin + 1] * (below + bins_[bin] / 2);
    below += bins_[bin];
    positive_weight += bins_[bin + 1];
  }
  return area / (positive_weight * below);
}

void ClassificationScorer::join(const distributed::ProcessGroup& group) {
  Scorer::join(group);
  if (rows() > kMostExactRows) {
    move_to_bins();
    return group.all_reduce(bins_).wait();
  }
  negatives_ = all_gather(group, "share_predictions()", std::move(negatives_));
  positives_ = all_gather(group, "share_predictions()", std::move(positives_));
}

double area_under_curve(std::span<const ScoredRow> negatives, std::span<const ScoredRow> positives) {
  auto lower = negatives.begin();
  auto higher = negatives.begin();
  double below = 0;
  double not_above = 0;
  double area = 0;
  double positive_weight = 0;
  for (const auto& [prediction, weight] : positives) {
    for (; lower != negatives.end() && lower->prediction < prediction; ++lower) below += lower->weight;
    for (; higher != negatives.end() && higher->prediction <= prediction; ++higher)
      not_above += higher->weight;
    area += weight * (below + not_above) / 2;
    positive_weight += weight;
  }
  for (; higher != negatives.end(); ++higher) not_above += higher->weight;
  return area / (positive_weight * not_above);
}

Metrics ClassificationScorer::finish() {
  if (rows() > kMostExactRows) return {.rows = rows(), .auc = area_from_bins(), .logloss = mean_loss()};
  parallel_for(2, [&](std::int64_t side) {
    std::ranges::sort(side == 0 ? negatives_ : positives_, {}, &ScoredRow::prediction);
  });
  return {.rows = rows(), .auc = area_under_curve(negatives_, positives_), .logloss = mean_loss()};
}

}  // namespace holdall::detail
