// Internal: a model in memory, as training changes it and as it is saved.
#pragma once

#include <optional>
#include <string>

#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/network/dense_adam.h"
#include "holdall/model/report.h"
#include "holdall/model/storage/manifest.h"

namespace holdall::detail {

/// What training adds to the part of a model that predicts.
struct TrainingState {
  /// Unset if the model has no optimizer state, for its tables either.
  std::optional<DenseAdam> dense_optimizer;
  /// All but the texts of the ids.
  AuxiliaryFiles auxiliary_files;
  /// Unset while the run is under way.
  std::optional<RunRecord> run;
};

struct ModelParts {
  /// Gives each file to the part that uses it.
  void adopt(AuxiliaryFiles files) const {
    if (auto ids = files.extract(kIdFile)) inference.ids = std::move(ids.mapped());
    training.auxiliary_files = std::move(files);
  }

  InferenceModel& inference;
  TrainingState& training;
  TrainReport& report;
  /// The settings, as TOML.
  std::string config;
};

}  // namespace holdall::detail
