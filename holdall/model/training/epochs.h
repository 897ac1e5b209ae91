// Internal: the one training loop, whatever processes run it.
#pragma once

#include <functional>
#include <optional>

#include "holdall/model/training/checkpointer.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/model/training/learner.h"

namespace holdall::detail {

struct EpochOptions {
  int epochs = 1;
  /// With 0 it runs all epochs, and keeps the last.
  int patience = 0;
  bool validates = true;
  bool adapts_prior = true;
  ProgressHandler on_progress;
  std::function<void(const EpochReport&)> on_epoch;
};

struct EpochRun {
  const ModelParts& model;
  Learner& learner;
  Coordinator& coordinator;
  /// Null for a run that makes no checkpoints.
  Checkpointer* checkpointer = nullptr;
  /// If set, this is what is validated and kept.
  WeightAverage* average = nullptr;
};

/// Goes on from `progress`, and leaves the model as it was after its best epoch.
void run_epochs(const EpochRun& run, const EpochOptions& options, const RunProgress& progress);

}  // namespace holdall::detail
