#include "holdall/model/objective/scorer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

void Scorer::add(float prediction, float label, float weight) {
  ++rows_;
  weight_ += weight;
  const double predicted = prediction;
  if (task_ == Task::regression) {
    loss_ += weight * (predicted - label) * (predicted - label);
    return;
  }
  loss_ -= weight * std::log(label != 0 ? predicted : 1 - predicted);
  if (!std::isnan(prediction)) (label != 0 ? positives_ : negatives_).push_back({prediction, weight});
  if (rows_ > kMostExactRows && rows_ % 4096 == 1) move_to_bins();
}

void Scorer::move_to_bins() {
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

double Scorer::area_from_bins() {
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

void Scorer::join(const distributed::ProcessGroup& group) {
  rows_ = combined(group, rows_);
  weight_ = combined(group, weight_);
  loss_ = combined(group, loss_);
  if (task_ == Task::classification && rows_ > kMostExactRows) {
    move_to_bins();
    return group.all_reduce(bins_).wait();
  }
  negatives_ = gather_joined(group, "share_predictions()", std::move(negatives_));
  positives_ = gather_joined(group, "share_predictions()", std::move(positives_));
}

// The chance that a positive row outranks a negative one, with ties as halves.
double Scorer::area_under_curve() {
  parallel_for(2, [&](std::int64_t side) {
    std::ranges::sort(side == 0 ? negatives_ : positives_, {}, &Scored::prediction);
  });
  auto lower = negatives_.begin();
  auto higher = negatives_.begin();
  double below = 0;
  double not_above = 0;
  double area = 0;
  double positive_weight = 0;
  for (const auto& [prediction, weight] : positives_) {
    for (; lower != negatives_.end() && lower->prediction < prediction; ++lower) below += lower->weight;
    for (; higher != negatives_.end() && higher->prediction <= prediction; ++higher)
      not_above += higher->weight;
    area += weight * (below + not_above) / 2;
    positive_weight += weight;
  }
  for (; higher != negatives_.end(); ++higher) not_above += higher->weight;
  return area / (positive_weight * not_above);
}

Metrics Scorer::finish() {
  if (rows_ != 0 && weight_ == 0) fail("all {} rows to be scored have weight 0", rows_);
  if (task_ == Task::regression) return {.task = task_, .rows = rows_, .rmse = std::sqrt(loss_ / weight_)};
  return {.task = task_,
          .rows = rows_,
          .auc = rows_ > kMostExactRows ? area_from_bins() : area_under_curve(),
          .logloss = loss_ / weight_};
}

}  // namespace holdall::detail
