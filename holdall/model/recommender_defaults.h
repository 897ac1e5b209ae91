// Internal: the rules for a recommender's settings. docs/recommenders.md says how they were chosen.
#pragma once

#include <cstdint>

#include "holdall/data/training/prepare.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// Throws ValueError for a click model's setting in a recommender, and the other way round.
void check_recommender_settings(const Settings& settings);

/// With all that was left to choose.
ModelOptions chosen_for(const TrainingData& data, ModelOptions options);

int recommender_batch_size(const ModelOptions& model, std::int64_t rows);
/// Only its learning rate and its eps.
Optimizer recommender_optimizer(OptimizerKind kind, const ModelOptions& model);

}  // namespace holdall::detail
