// Internal: a schema from all rows of an input and the user's options.
#pragma once

#include <string>
#include <vector>

#include "holdall/base/log.h"
#include "holdall/data/infer/roles.h"
#include "holdall/data/reading/stored_input.h"
#include "holdall/data/vocabulary/field_map.h"

namespace holdall::detail {

/// What the user should know of how the data is read.
using Notes = std::vector<std::pair<LogLevel, std::string>>;

struct InferredInput {
  StoredInput input;
  /// Its label has no task yet.
  Schema schema;
  FieldMap fields;
  Notes notes;
};

/// A collective. The inputs are expanded already. Without `normalises`, the schema is as a release without
/// normalisations would have made it, which resuming a run of such a release needs.
InferredInput infer_schema(const Inputs& inputs, const StoreOptions& store, const RoleOptions& roles,
                           bool normalises = true);

class ColumnSurvey;

/// Its middle step: the columns' kinds and normalisations, for an input that the survey has seen.
void settle_columns(InferredInput& result, ColumnSurvey& survey, const StoreOptions& store,
                    const RoleOptions& roles);

}  // namespace holdall::detail
