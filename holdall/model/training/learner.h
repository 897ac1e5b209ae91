// Internal: the part of a run that depends on what its model learns.
#pragma once

#include <optional>

#include "holdall/model/inference/evaluation.h"
#include "holdall/model/training/dense_update.h"

namespace holdall::detail {

struct LearnerOptions {
  int batch_size = 1;
  std::uint64_t seed = 0;
  std::int64_t shuffle_rows = 1;
  DenseOptions dense;
  /// As in `TrainOptions`.
  float hide_ids = 0;
  int warmup_steps = 0;
};

/// With several ranks, all but its simplest methods are collectives.
class Learner {
 public:
  virtual ~Learner() = default;

  /// What the steps of one epoch add up to.
  virtual std::int64_t epoch_rows() const = 0;
  /// A smaller share of the best validation loss so far is not worth more epochs.
  virtual double real_gain(const Metrics& best) = 0;
  /// For a model that starts from no other, after its weights were drawn. It is no collective.
  virtual void improve_first_weights() {}

  /// A run that is resumed has done some rows of the epoch.
  virtual void begin_epoch(int epoch, std::int64_t rows_done, float prior) = 0;
  /// Nothing once the epoch is over. It adds its times to the model's profile.
  virtual std::optional<StepResult> step(Pause wish) = 0;
  virtual double mean_loss(const StepSums& sums) const = 0;

  /// Each is unset where there are no such rows.
  virtual std::optional<Evaluation> validate() = 0;
  virtual std::optional<Evaluation> test() = 0;

  /// Adds what the report shows of the finished model, on the rows that `test` or else `validate` scores.
  virtual void explain(HeldOutProfile&) {}
  /// Logs a warning if a trivial model does better.
  virtual void warn_if_useless(const Metrics& reached) = 0;
};

}  // namespace holdall::detail
