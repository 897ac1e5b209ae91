// Internal: the settings of a run that starts from an earlier model.
#pragma once

#include "holdall/config/value.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

/// By dotted key, what such a run takes over where the user gives nothing else.
config::Values inherited_settings(const std::filesystem::path& model_folder);

/// Throws ValueError for a setting that would need another schema, or other arrays.
void check_fits_base(const Settings& settings, const BaseModel& base);

}  // namespace holdall::detail
