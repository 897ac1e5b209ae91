// Internal: what a `Model` holds.
#pragma once

#include <string>
#include <utility>

#include "holdall/model/inference/inference_model.h"
#include "holdall/model/report.h"
#include "holdall/model/settings.h"
#include "holdall/model/storage/model_parts.h"

namespace holdall::detail {

struct ModelState {
  ModelState(Settings its_settings, Encoder encoder, ModelConstants constants, const TableSetup& setup)
      : settings(std::move(its_settings)),
        inference(settings.model, std::move(encoder), std::move(constants), setup) {}

  ModelParts parts();

  Settings settings;
  InferenceModel inference;
  TrainingState training;
  TrainReport report;
  /// That of the stored model which it was loaded from, and of any side files that replaced its own.
  std::string identity;
};

/// All that follows from the settings, for tables that are to be trained on this many rows, or were.
TableSetup table_setup_for(const Settings& settings, std::int64_t training_rows);

}  // namespace holdall::detail
