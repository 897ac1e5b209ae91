// Internal: a run from its inputs to its saved model, whatever processes train.
#pragma once

#include <functional>
#include <memory>

#include "holdall/data/training/prepare.h"
#include "holdall/model/model_state.h"
#include "holdall/model/train.h"
#include "holdall/model/training/coordinator.h"

namespace holdall::detail {

struct RunRequest {
  TrainFiles files;
  /// They take the place of the paths to data in `files`.
  TrainingInputs inputs;
  Settings settings;
  TrainHandlers handlers;
  /// Whether the caller gets the model, and so may save it later.
  bool returns_model = true;
  /// Gets the report of a finished run whose model cannot be saved, before the error is thrown.
  std::function<void(const TrainReport&)> on_unsaved;
};

struct RunOutcome {
  TrainReport report;
  /// Null for a repeat. A coordinator may still need its tables.
  std::shared_ptr<ModelState> trained;
  /// The starting model is then the result.
  bool keeps_start = false;
};

/// Throws ValueError for what has no meaning without `files.out`.
void check_needs_folder(const RunRequest& request);

/// The caller has checked the settings, and that.
RunOutcome run_training(Coordinator& coordinator, const RunRequest& request);

TrainingInputs inputs_of(const TrainFiles& files);

/// These two are collectives, as `train_on` is. The first loads no model that was not trained.
TrainReport train_for_report(const distributed::ProcessGroup& group, const RunRequest& request);
Model train_for_model(const distributed::ProcessGroup& group, const RunRequest& request);

}  // namespace holdall::detail
