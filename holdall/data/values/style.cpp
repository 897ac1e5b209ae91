#include "holdall/data/values/style.h"

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

void add_readings(WayEvidence& evidence, std::optional<double> first, std::optional<double> second,
                  std::int64_t uses) {
  if (first.has_value() != second.has_value()) evidence.only.at(first ? 0 : 1) += uses;
  if (first && second && first != second) evidence.doubtful += uses;
}

std::optional<double> read_digits(std::string_view digits, const Style& style) {
  if (!style.takes_either_mark) return to_local_number(digits, style.decimal);
  if (const auto plain = to_number(digits)) return plain;
  const std::optional<double> by_point = to_local_number(digits, DecimalMark::point);
  const std::optional<double> by_comma = to_local_number(digits, DecimalMark::comma);
  if (!by_point || !by_comma || by_point == by_comma) return by_point ? by_point : by_comma;
  if (!style.decimal) return {};
  return style.decimal == DecimalMark::point ? by_point : by_comma;
}

std::optional<Number> number_of_text(std::string_view cell, const Style& style) {
  if (cell.empty()) return Number{NAN};
  if (const auto number = read_digits(cell, style)) return Number{*number};
  if (is_missing_number(cell)) return Number{NAN};
  if (is_infinity(cell)) return Number{std::numeric_limits<double>::max() * (cell.starts_with('-') ? -1 : 1)};
  if (const auto seconds = to_duration(cell)) return Number{*seconds};
  const Amount amount = to_amount(cell);
  const std::optional<double> number =
      amount.number == cell ? std::nullopt : read_digits(amount.number, style);
  if (!number) return {};
  return Number{amount.is_negative ? -*number : *number, amount.is_percent};
}

double finite_or_nan(double number) {
  return std::isinf(number) ? std::copysign(std::numeric_limits<double>::max(), number) : number;
}

}  // namespace

void WayEvidence::operator+=(const WayEvidence& other) {
  only = {only[0] + other.only[0], only[1] + other.only[1]};
  doubtful += other.doubtful;
}

void StyleEvidence::add_number(std::string_view cell, std::int64_t uses) {
  const std::size_t whole = leading_digits(cell);
  if (whole == cell.size()) return;
  // The usual fraction needs no parsing.
  if (cell[whole] == '.' && is_digits(cell.substr(whole + 1)) && cell.size() != whole + 4) {
    decimal.only.front() += uses;
  } else if (cell.find_first_of(".,") != std::string_view::npos) {
    const std::string_view digits = to_amount(cell).number;
    add_readings(decimal, to_local_number(digits, DecimalMark::point),
                 to_local_number(digits, DecimalMark::comma), uses);
  }
}

void StyleEvidence::add_date(std::string_view cell, std::int64_t uses) {
  if (leading_digits(cell) > 2) return;
  const auto seconds = [&](DateOrder order) {
    const std::optional<Date> date = to_date(cell, order);
    return date ? std::optional(date->seconds) : std::nullopt;
  };
  add_readings(date_order, seconds(DateOrder::day_first), seconds(DateOrder::month_first), uses);
}

std::optional<Number> number_of(Value value, const Style& style) {
  switch (value.type) {
    case ValueType::text: return number_of_text(value.bytes, style);
    case ValueType::numeral: return number_of_text(value.bytes, {});
    case ValueType::int64: return Number{static_cast<double>(value.as<std::int64_t>())};
    case ValueType::float64:
    case ValueType::duration: return Number{finite_or_nan(value.as<double>())};
    case ValueType::float32: return Number{finite_or_nan(widened(value.as<float>()))};
    case ValueType::flag: return Number{value.as<bool>() ? 1.0 : 0.0};
    case ValueType::absent: return Number{NAN};
    default: return {};
  }
}

std::optional<Date> time_of(Value value, const Style& style, TimeFormat format,
                            std::optional<double> latest) {
  if (value.is_time())
    return value.as<Instant>().has_calendar_year() ? std::optional(date_of(value)) : std::nullopt;
  if (value.type == ValueType::text && !is_digits(value.bytes)) {
    if (const auto date = to_date(value.bytes, style.date_order)) return date;
  }
  const std::optional<Number> number = number_of(value, style);
  if (!number) return {};
  const std::optional<double> seconds = std::isnan(number->value) || format == TimeFormat::none
                                            ? number->value
                                            : time_of_number(number->value, format, latest);
  return seconds ? std::optional(Date{*seconds}) : std::nullopt;
}

std::string number_fault(Value value, const Style& style) {
  if (value.type != ValueType::text || !is_any_number(to_amount(value.bytes).number))
    return "is not a number";
  if (style.decimal)
    return fmt::format("is not a number with a decimal {}, as the others are (read.decimal)",
                       name_of(*style.decimal));
  return "has a decimal comma or a thousands separator, and the other rows do not tell which; set "
         "read.decimal to comma or point";
}

std::string time_fault(Value value, const Style& style) {
  if (value.type != ValueType::text || !is_date(value.bytes))
    return "is not a date such as 2024-05-17 or 2024-05-17 08:30:00";
  if (style.date_order)
    return fmt::format("is not a date in the order {}, as the others are (read.date_order)",
                       name_of(*style.date_order));
  return "may start with the day or the month, and the other rows do not tell which; set read.date_order to "
         "day_first or month_first";
}

std::optional<std::string> number_doubt(Value value, const Style& style) {
  const bool has_borrowed_comma = style.is_decimal_borrowed && style.decimal == DecimalMark::comma;
  const bool is_unsettled = has_borrowed_comma || (style.has_semicolons && !style.decimal);
  if (value.type != ValueType::text || !is_unsettled) return {};
  StyleEvidence evidence;
  evidence.add_number(value.bytes, 1);
  if (evidence.decimal.doubtful == 0) return {};
  if (has_borrowed_comma && (!style.takes_either_mark || value.bytes.find('.') == std::string_view::npos))
    return "is read as in the training data, with read.decimal=comma";
  return style.takes_either_mark
             ? "is read with a decimal point, though the training data had decimal commas"
             : "is read with a decimal point; if that separates thousands, set read.decimal=comma";
}

std::optional<std::string> time_doubt(Value value, const Style& style) {
  if (value.type != ValueType::text || !style.is_date_order_borrowed || !style.date_order) return {};
  StyleEvidence evidence;
  evidence.add_date(value.bytes, 1);
  if (evidence.date_order.doubtful == 0) return {};
  return fmt::format("is read as in the training data, with read.date_order={}", name_of(*style.date_order));
}

}  // namespace holdall::detail
