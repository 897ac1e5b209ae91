#include "holdall/model/scorer.h"

#include <algorithm>
#include <cmath>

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
}

void Scorer::join(const distributed::ProcessGroup& group) {
  rows_ = combined(group, rows_);
  weight_ = combined(group, weight_);
  loss_ = combined(group, loss_);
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
  return {.task = task_, .rows = rows_, .auc = area_under_curve(), .logloss = loss_ / weight_};
}

}  // namespace holdall::detail
