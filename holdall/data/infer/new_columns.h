// Internal: reading rows by an earlier model's schema, and taking up the columns that it did not use.
#pragma once

#include "holdall/data/infer/infer_schema.h"

namespace holdall::detail {

struct GrownInput {
  StoredInput input;
  /// The earlier one's columns keep their places.
  Schema schema;
  /// The places of the columns that have become features. Any other input may lack them.
  std::vector<std::size_t> taken_up;
  Notes notes;
};

/// A collective. The inputs are expanded already. A column is taken up if it is new, or was ignored without
/// the user's asking, and would be a feature of a model trained on these rows alone. Without `takes_up`, the
/// schema stays as it is.
GrownInput grow_schema(const Inputs& inputs, const StoreOptions& store, const Schema& earlier,
                       const RoleOptions& roles, bool takes_up);

}  // namespace holdall::detail
