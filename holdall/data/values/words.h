// Internal: the meaning of a cell's text.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "holdall/data/id_log.h"

namespace holdall::detail {

/// Labels and weights are later held as floats, and squared.
inline constexpr double kLargestValue = 1e18;

/// A finite decimal number.
std::optional<double> to_number(std::string_view cell);

/// Empty, or one of the usual spellings of a missing number: NA, NaN, null and the like.
bool is_missing(std::string_view cell);
/// Also what might be a name elsewhere: a dash, or a spreadsheet's error.
bool is_missing_number(std::string_view cell);

bool is_infinity(std::string_view cell);

/// True, false, yes or no.
std::optional<bool> to_flag(std::string_view cell);

/// A number, or 1 and 0 for true/false and yes/no.
std::optional<double> to_label(std::string_view cell);

/// "17.0" as "17". Anything else stays as it is.
std::string_view without_zero_fraction(std::string_view value);

/// The 64-bit hash by which a vocabulary knows a value. Saved models depend on it. "17.0" counts as "17",
/// because pandas writes the ids of a column that way as soon as one is missing.
std::uint64_t key_of(std::string_view value);

/// The same, and the log hears of the value.
std::uint64_t key_of(std::string_view value, IdLog& log);

/// Appends the cell of a list column to a raw row.
void push_list(std::string_view cell, std::vector<std::uint64_t>& words, std::string_view separators,
               IdLog& log);

struct LibfmCell {
  std::string_view id;
  double value = 0;
  std::size_t field = 0;
};

/// Reads `id:value`.
std::optional<LibfmCell> to_libfm_cell(std::string_view cell);
/// Reads `field:id:value`.
std::optional<LibfmCell> to_libffm_cell(std::string_view cell);

}  // namespace holdall::detail
