#include "holdall/model/objective/objective.h"

#include <algorithm>
#include <cmath>

namespace holdall::detail {
namespace {

class LogLoss final : public Objective {
 public:
  using Objective::Objective;

  float link(float score) const override {
    const double logit = output.offset + output.scale * score;
    // A probability of exactly 0 or 1 would make the loss infinite.
    return std::clamp(static_cast<float>(1 / (1 + std::exp(-logit))), 0x1p-23F, 1 - 0x1p-23F);
  }

  double loss_of(float prediction, float label) const override {
    return -std::log(label != 0 ? prediction : 1.0 - prediction);
  }

  double score_of(double prediction) const override {
    return (std::log(prediction / (1 - prediction)) - output.offset) / output.scale;
  }

  double differentiate(const ScoredRows& rows, float loss_scale, std::span<float> d_scores) const override {
    double loss = 0;
    for (std::size_t i = 0; i < rows.labels.size(); ++i) {
      const auto logit = static_cast<float>(output.offset + rows.scores[i * rows.stride]);
      const float odds = std::exp(-std::abs(logit));
      const double error = (logit >= 0 ? 1 : odds) / (1 + odds) - rows.labels[i];
      loss += rows.weights[i] * (std::log1p(odds) + std::max(logit, 0.0F) - logit * rows.labels[i]);
      d_scores[i * rows.stride] = static_cast<float>(error * rows.weights[i] * loss_scale);
    }
    return loss;
  }

  double mean_loss(double sum, double weight) const override { return sum / weight; }
  double first_deviation() const override { return std::sqrt(link(0) * (1.0 - link(0))); }
  std::unique_ptr<Scorer> scorer() const override { return std::make_unique<ClassificationScorer>(); }
  bool is_contradicted(const Metrics& metrics, const Metrics&) const override { return metrics.auc < 0.4; }
};

// Of the label on the scale of the scores.
class SquaredError final : public Objective {
 public:
  using Objective::Objective;

  float link(float score) const override { return static_cast<float>(output.offset + output.scale * score); }

  double loss_of(float prediction, float label) const override {
    const double error = (static_cast<double>(prediction) - label) / output.scale;
    return error * error;
  }

  double score_of(double prediction) const override { return (prediction - output.offset) / output.scale; }

  double differentiate(const ScoredRows& rows, float loss_scale, std::span<float> d_scores) const override {
    double loss = 0;
    for (std::size_t i = 0; i < rows.labels.size(); ++i) {
      const double error = rows.scores[i * rows.stride] - (rows.labels[i] - output.offset) / output.scale;
      loss += rows.weights[i] * error * error;
      d_scores[i * rows.stride] = static_cast<float>(error * rows.weights[i] * loss_scale);
    }
    return loss;
  }

  double mean_loss(double sum, double weight) const override {
    return std::sqrt(sum / weight) * output.scale;
  }
  double first_deviation() const override { return 1; }
  std::unique_ptr<Scorer> scorer() const override { return std::make_unique<RegressionScorer>(); }
  // As when the label's unit has changed.
  bool is_contradicted(const Metrics& metrics, const Metrics& usual) const override {
    return metrics.rmse > 3 * usual.rmse;
  }
};

}  // namespace

std::unique_ptr<const Objective> Objective::of(Task task, OutputScale output) {
  if (task == Task::regression) return std::make_unique<SquaredError>(output);
  return std::make_unique<LogLoss>(output);
}

OutputScale Objective::output_for(Task task, double mean, double deviation) {
  if (task == Task::regression) return {mean, deviation};
  return {std::log(mean / (1 - mean)), 1};
}

}  // namespace holdall::detail
