// Internal: what a run tells the user about its data and its result.
#pragma once

#include "holdall/data/training/prepare.h"
#include "holdall/model/settings.h"
#include "holdall/model/training/first_weights.h"

namespace holdall::detail {

/// Such as `classification of "click", regression of "seconds"`.
std::string describe_labels(const Schema& schema);

void log_data(const TrainingData& data, const Settings& settings, bool has_valid_files);
void log_growth(const InferenceModel& model, const StartingModel& start);
/// For a model that could not be saved.
void log_scores(const TrainReport& report);

}  // namespace holdall::detail
