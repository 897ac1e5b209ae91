// Internal: the days in a row that a folder's model has failed on, and that have not replaced it. They are no
// part of the model, so such a day leaves all of its files as they are.
#pragma once

#include <string>
#include <vector>

#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

/// The checksums of their rows, the oldest first.
std::vector<std::string> read_failed_days(const StoredModel& model);
/// For the model that is in the folder now.
void write_failed_days(const std::filesystem::path& folder, const std::vector<std::string>& days);

}  // namespace holdall::detail
