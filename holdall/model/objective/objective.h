// Internal: what a model learns: a loss, with its link and its metrics.
#pragma once

#include <memory>
#include <span>

#include <vector>
#include "holdall/model/objective/scorer.h"

namespace holdall::detail {

/// The link is given `offset + scale * score`. So the network starts at the mean label, and learns labels of
/// any size alike.
struct OutputScale {
  double offset = 0;
  double scale = 1;
};

/// Some rows of a batch, with the network's scores.
struct ScoredRows {
  std::span<const float> scores;
  std::span<const float> labels;
  std::span<const float> weights;
  /// How far apart the rows' scores lie, and their gradients.
  std::size_t stride = 1;
};

class Objective {
 public:
  static std::unique_ptr<const Objective> of(Task task, OutputScale output);
  /// For labels with these moments.
  static OutputScale output_for(Task task, double mean, double deviation);

  explicit Objective(OutputScale its_output) : output(its_output) {}
  virtual ~Objective() = default;

  /// Turns a score into a prediction.
  virtual float link(float score) const = 0;
  virtual double score_of(double prediction) const = 0;
  /// Returns the sum of the weighted losses, and writes its gradient times `loss_scale`.
  virtual double differentiate(const ScoredRows& rows, float loss_scale, std::span<float> d_scores) const = 0;
  /// One row's term of that sum, without its weight.
  virtual double loss_of(float prediction, float label) const = 0;
  /// From such a sum over rows of this weight, in the unit of `Metrics::loss`.
  virtual double mean_loss(double sum, double weight) const = 0;
  /// That of the gradient, for a network that has learnt nothing.
  virtual double first_deviation() const = 0;
  virtual std::unique_ptr<Scorer> scorer() const = 0;
  /// Whether some rows' labels speak against a model, and not merely stray from it. `usual` is how it does
  /// on other rows.
  virtual bool is_contradicted(const Metrics& metrics, const Metrics& usual) const = 0;

  const OutputScale output;
};

/// By label.
using Objectives = std::vector<std::unique_ptr<const Objective>>;

}  // namespace holdall::detail
