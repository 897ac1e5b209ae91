// Internal: numbers as programs, countries and spreadsheets write them.
#pragma once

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

/// The number that a few digits spell, or -1. Most numbers in a log are such counts.
constexpr std::int64_t to_count(std::string_view cell) {
  // A double holds any 15 digits.
  if (cell.empty() || cell.size() > 15) return -1;
  std::int64_t count = 0;
  for (const char byte : cell) {
    if (!is_digit(byte)) return -1;
    count = count * 10 + (byte - '0');
  }
  return count;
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
