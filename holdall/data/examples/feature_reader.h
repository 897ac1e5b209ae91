// Internal: a feature's cell as the words of a raw row, for files and for requests alike.
#pragma once

#include <span>
#include <string>

#include "holdall/data/id_log.h"
#include "holdall/data/options.h"

namespace holdall::detail {

/// How one file writes its numbers and dates. What is unset, its cells do not tell.
struct CellStyle {
  std::optional<DecimalMark> decimal;
  std::optional<DateOrder> date_order;
  /// Whether "17,0" is the id 17.
  bool has_comma_zeros = false;
};

/// NaN for a missing one, and nothing if the cell is no number.
std::optional<double> feature_number(std::string_view cell, const CellStyle& style);

/// Not for libFM's columns. False, with `words` as they were, if the cell does not suit the column.
bool push_feature(const Column& column, std::string_view cell, const CellStyle& style,
                  std::vector<std::uint64_t>& words, IdLog& log);

/// Why a cell is no number, or no date, as the end of a sentence about it.
std::string number_fault(std::string_view cell, const CellStyle& style);
std::string date_fault(std::string_view cell, const CellStyle& style);

}  // namespace holdall::detail
