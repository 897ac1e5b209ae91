// Internal: numbers as countries write them.
#pragma once

#include <optional>
#include <string_view>

#include "holdall/data/options.h"

namespace holdall::detail {

/// With that decimal mark, and thousands separated by the other mark, a space or an apostrophe. Without a
/// mark it reads plain numbers, and those that mean the same with either.
std::optional<double> to_local_number(std::string_view cell, std::optional<DecimalMark> mark);

/// With a decimal point if it can be read so, or else with a comma. So 1,234 is a guess.
std::optional<double> with_either_mark(std::string_view cell);

/// Such as 1,234 or 1 234 or 1.234.567 or 4,5: a number in some country, but no plain one.
bool is_localised_number(std::string_view cell);

/// "17,0" and "17,00" as "17". Anything else stays as it is.
std::string_view without_comma_zero(std::string_view cell);

}  // namespace holdall::detail
