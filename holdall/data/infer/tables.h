// Internal: which embedding table each column has.
#pragma once

#include <string>

#include "holdall/data/schema.h"

namespace holdall::detail {

/// Gives each feature its table's name and width. Throws ValueError if the user's choices clash. `file` is
/// for the message.
void assign_tables(Schema& schema, const std::string& file);

}  // namespace holdall::detail
