// Internal: the days in a row that have not replaced a folder's model. They are no part of the model, so such
// a day leaves all of its files as they are.
#pragma once

#include <string>
#include <vector>

#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

struct RejectedDay {
  /// The checksum of its rows.
  std::string rows;
  /// Whether the model did far worse on them than it should.
  bool model_failed = false;
};

/// The oldest first.
std::vector<RejectedDay> read_rejected_days(const StoredModel& model);
/// For the model that is in the folder now.
void write_rejected_days(const std::filesystem::path& folder, const std::vector<RejectedDay>& days);

}  // namespace holdall::detail
