// Internal: numbers as programs, countries and spreadsheets write them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "holdall/data/schema.h"

namespace holdall::detail {

/// Labels and weights are later held as floats, and squared.
inline constexpr double kLargestValue = 1e18;

constexpr bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

constexpr std::size_t leading_digits(std::string_view text) {
  std::size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  return count;
}

constexpr bool is_digits(std::string_view text) {
  return !text.empty() && leading_digits(text) == text.size();
}

/// Such as 17 or -0.25, with up to 15 digits, and otherwise NaN. Most numbers are written so.
inline double to_short_number(std::string_view cell) {
  static constexpr std::array<double, 16> kPowers = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  if (cell.empty() || cell.size() > 17) return NAN;
  const std::size_t sign = cell.front() == '-' ? 1 : 0;
  std::size_t end = sign;
  std::int64_t digits = 0;
  const auto take_digits = [&] {
    for (; end < cell.size() && is_digit(cell[end]); ++end) digits = digits * 10 + (cell[end] - '0');
  };
  take_digits();
  const std::size_t point = end;
  if (point + 1 < cell.size() && cell[point] == '.') {
    ++end;
    take_digits();
  }
  const std::size_t decimals = end == point ? 0 : end - point - 1;
  if (end != cell.size() || point == sign || point - sign + decimals > 15) return NAN;
  // Both are exact, so their quotient is rounded once.
  return static_cast<double>(digits) / kPowers[decimals] * (1 - 2 * static_cast<double>(sign));
}

/// A finite decimal number, as a program writes it.
std::optional<double> to_number(std::string_view cell);

/// A number with that decimal mark, as a program would write it. Its thousands may be separated by the other
/// mark, a space or an apostrophe.
std::optional<std::string> plain_numeral(std::string_view cell, DecimalMark mark);

/// The value of such a number. Without a mark it reads plain numbers, and those that mean the same with
/// either.
std::optional<double> to_local_number(std::string_view cell, std::optional<DecimalMark> mark);
/// Whether it is a number with one of the two marks.
bool is_any_number(std::string_view cell);

/// A number without what a spreadsheet puts around it.
struct Amount {
  std::string_view number;
  bool is_negative = false;
  bool is_percent = false;
  /// 0 if it has no currency sign.
  char32_t currency = 0;
};

/// For such as $12.50, -12,50 €, R$ 5, ($3.00) or 12%. Any other cell is its own `number`.
Amount to_amount(std::string_view cell);

/// The double with the digits that this float is written with, so that 9.99f is 9.99.
double widened(float number);

}  // namespace holdall::detail
