// Internal: guessing what a column holds.
#pragma once

#include <span>
#include <string_view>

#include "holdall/data/schema.h"

namespace holdall::detail {

/// Number, category or list. docs/data.md states the rules.
ColumnKind infer_kind(std::string_view name, std::span<const std::string_view> cells);

/// `none` unless the cells are dates, or numbers that stand for times. `is_named` is false if the file has no
/// header.
TimeFormat infer_time_format(std::string_view name, bool is_named, std::span<const std::string_view> cells);

/// Whether all cells are 0 and 1, true and false, or yes and no.
bool holds_flags(std::span<const std::string_view> cells);

/// One of the cells, if most are numbers with a unit or a currency, and otherwise empty.
std::string_view number_with_unit(std::span<const std::string_view> cells);

}  // namespace holdall::detail
