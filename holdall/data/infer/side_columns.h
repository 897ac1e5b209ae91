// Internal: the columns that side files add to a schema.
#pragma once

#include "holdall/data/infer/infer_schema.h"

namespace holdall::detail {

/// The column of `names` by which the side file is joined. Throws ValueError unless there is just one. `file`
/// has those columns.
std::size_t find_key(const SideInput& side, std::span<const std::string> names, const std::string& file);

/// Whether a name in the user's settings may be that of one of its columns.
bool may_be_side_column(const SideInput& side, const std::string& name);

/// For a schema whose `joins` are set. A side file's own rows decide its columns' kinds.
void add_side_columns(InferredInput& result, const StoreOptions& store, const RoleOptions& roles);

}  // namespace holdall::detail
