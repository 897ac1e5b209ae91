// Internal: the words that stand for a missing value or a flag.
#pragma once

#include <optional>
#include <string_view>

namespace holdall::detail {

/// Empty, or one of the usual spellings of a missing number: NA, NaN, null and the like.
bool is_missing(std::string_view cell);
/// Also what might be a name elsewhere: a dash, or a spreadsheet's error.
bool is_missing_number(std::string_view cell);
bool is_infinity(std::string_view cell);
/// True, false, yes or no.
std::optional<bool> to_flag(std::string_view cell);
/// Those, or their first letters, as PostgreSQL writes t and f.
std::optional<bool> to_short_flag(std::string_view cell);

}  // namespace holdall::detail
