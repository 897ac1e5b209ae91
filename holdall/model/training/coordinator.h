// Internal: the processes that train one model, as a run sees them.
#pragma once

#include "holdall/data/examples/batch_prefetcher.h"
#include "holdall/data/training/prepare.h"
#include "holdall/model/training/trainer.h"

namespace holdall::detail {

/// What a run must know to go on, beside the model and its report.
struct RunProgress {
  float prior = 0;
  int last_real_gain = 0;
  /// The steps of the epoch that is under way.
  StepResult of_epoch;
  double epoch_seconds = 0;
};

/// All of its processes make the same calls in the same order.
class Crew {
 public:
  virtual ~Crew() = default;

  virtual int rank() const = 0;
  /// Whether this process speaks for all.
  virtual bool leads() const = 0;
  /// Set if it takes up an earlier run.
  virtual std::optional<ResumedReading> resumed_reading() = 0;
  /// Where the model is to lie.
  virtual ModelSetup setup() = 0;
  /// It may take up an earlier run, with its report and progress.
  virtual void begin(ModelState& model, const TrainingData& data, RunProgress& progress) = 0;

  /// For the next epoch.
  virtual BatchShare share() const { return {}; }
  virtual SharedDenseLayers* dense_layers() { return nullptr; }
  /// Within an epoch.
  virtual bool makes_checkpoints() const { return false; }
  /// Whether this process would like a checkpoint, by its own clock.
  virtual bool is_checkpoint_overdue() const { return false; }
  virtual void end_step(const RunProgress&, Pause) {}
  /// Makes an epoch's sums those of all processes, and the model the same on all.
  virtual void end_steps(StepResult&) {}
  virtual void agree_on(Metrics&) {}
  virtual void keep_as_best() = 0;
  /// Without `with_state`, the optimizers keep what they have learnt since.
  virtual void restore_best(bool with_state) = 0;
  virtual void end_epoch(const RunProgress&) {}
  virtual bool are_weights_finite() = 0;
};

/// For a resumed run, whose threads and ranks may differ from the saved one's.
inline void take_over_report(TrainReport& report, TrainReport saved) {
  saved.profile.threads = report.profile.threads;
  saved.profile.ranks = report.profile.ranks;
  report = std::move(saved);
}

}  // namespace holdall::detail
