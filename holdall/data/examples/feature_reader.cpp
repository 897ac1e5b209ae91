#include "holdall/data/examples/feature_reader.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <limits>

#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

bool push_moment(TimeFormat format, std::string_view cell, const CellStyle& style,
                 std::vector<std::uint64_t>& words) {
  std::optional<double> moment = NAN;
  if (const auto number = to_local_number(cell, style.decimal)) {
    moment = moment_of(*number, format);
  } else if (!is_missing_number(cell)) {
    moment = to_date(cell, style.date_order);
  }
  if (!moment) return false;
  words.push_back(std::bit_cast<std::uint64_t>(*moment));
  for (const CalendarPart part : calendar_parts(format))
    words.push_back(key_of(std::isnan(*moment) ? "" : std::to_string(part_of(*moment, part))));
  return true;
}

}  // namespace

std::optional<double> feature_number(std::string_view cell, const CellStyle& style) {
  if (cell.empty()) return NAN;
  if (const auto number = to_local_number(cell, style.decimal)) return number;
  if (is_missing_number(cell)) return NAN;
  if (is_infinity(cell)) return std::numeric_limits<double>::max() * (cell.starts_with('-') ? -1 : 1);
  return {};
}

bool push_feature(const Column& column, std::string_view cell, const CellStyle& style,
                  std::vector<std::uint64_t>& words, IdLog& log) {
  if (column.kind == ColumnKind::category) {
    if (style.has_comma_zeros) cell = without_comma_zero(cell);
    // PostgreSQL writes t and f.
    if (column.is_flag && !to_number(cell)) {
      if (const auto flag = to_label(cell)) cell = *flag == 1 ? "1" : "0";
    }
    words.push_back(key_of(cell, log));
  } else if (column.kind == ColumnKind::list) {
    // RecBole's lists are separated by spaces.
    push_list(cell, words, column.name.ends_with(":token_seq") ? "| " : "|", log);
  } else if (column.time_format != TimeFormat::none) {
    return push_moment(column.time_format, cell, style, words);
  } else {
    const std::optional<double> number = feature_number(cell, style);
    if (!number) return false;
    words.push_back(std::bit_cast<std::uint64_t>(*number));
  }
  return true;
}

std::string number_fault(std::string_view cell, const CellStyle& style) {
  if (!is_localised_number(cell) && !to_number(cell)) return "is not a number";
  if (style.decimal)
    return fmt::format("is not a number with a decimal {}, as the others are (read.decimal)",
                       name_of(*style.decimal));
  return "has a decimal comma or a thousands separator, and the first rows do not tell which; set "
         "read.decimal to comma or point";
}

std::string date_fault(std::string_view cell, const CellStyle& style) {
  if (!is_date(cell)) return "is not a date such as 2024-05-17 or 2024-05-17 08:30:00";
  if (style.date_order)
    return fmt::format("is not a date in the order {}, as the others are (read.date_order)",
                       name_of(*style.date_order));
  return "may start with the day or the month, and the first rows do not tell which; set read.date_order to "
         "day_first or month_first";
}

}  // namespace holdall::detail
