// Internal: guessing what a column holds.
#pragma once

#include <span>
#include <string_view>

#include "holdall/data/schema.h"

namespace holdall::detail {

/// Number, category or list. docs/data.md states the rules.
ColumnKind infer_kind(std::string_view name, std::span<const std::string_view> cells);

}  // namespace holdall::detail
