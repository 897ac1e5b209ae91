// Internal: the settings of a run that starts from an earlier model.
#pragma once

#include <filesystem>
#include <optional>

#include "holdall/config/value.h"
#include "holdall/model/storage/stored_model.h"
#include "holdall/model/train.h"

namespace holdall::detail {

/// Whether the run is to replace the model that it starts from.
bool is_in_place(const TrainFiles& files);

/// Unset without `init_from`, and on the first night of a run in place, when there is no model yet.
std::optional<StoredModel> open_starting_model(const TrainFiles& files);

/// By dotted key, what a run takes over where the user gives nothing else: its starting model's settings, or
/// else for a log of users and items a recommender's defaults.
config::Values inherited_settings(const TrainFiles& files, const DataOptions& given);

/// Adds what the starting model says about columns to what the user says about others. Throws ValueError for
/// a setting that would need another schema, or other arrays.
Settings fitted_to(const StoredModel& start, Settings settings);

}  // namespace holdall::detail
