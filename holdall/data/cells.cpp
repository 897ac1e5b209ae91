#include "holdall/data/cells.h"

#include <fast_float/fast_float.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <memory>
#include <string>

#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> lowercase_words) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::any_of(
      lowercase_words, [&](std::string_view word) { return std::ranges::equal(cell, word, {}, lower); });
}

// Takes one of `separators`, if there are any, and then a number of `digits` digits.
std::optional<int> take_field(std::string_view& text, std::string_view separators, std::size_t digits) {
  const std::size_t skip = separators.empty() ? 0 : 1;
  if (text.size() < skip + digits || (skip != 0 && separators.find(text[0]) == std::string_view::npos))
    return {};
  int value = 0;
  for (const char letter : text.substr(skip, digits)) {
    if (!is_digit(letter)) return {};
    value = value * 10 + (letter - '0');
  }
  text.remove_prefix(skip + digits);
  return value;
}

// What follows the date, in seconds after midnight UTC.
std::optional<double> time_of_day(std::string_view text) {
  if (text.empty()) return 0;
  const auto hour = take_field(text, "T ", 2);
  const auto minute = take_field(text, ":", 2);
  if (!hour || !minute || *hour > 24 || *minute > 59) return {};
  double seconds = *hour * 3600 + *minute * 60 + take_field(text, ":", 2).value_or(0);
  if (text.starts_with('.')) {
    const std::string_view fraction = text.substr(0, text.find_first_not_of("0123456789", 1));
    seconds += to_number(fraction).value_or(0);
    text.remove_prefix(fraction.size());
  }
  if (text.empty() || text == "Z" || text == " UTC") return seconds;
  const int sign = text.starts_with('-') ? -1 : 1;
  const auto zone_hours = take_field(text, "+-", 2);
  const int zone_minutes = take_field(text, text.starts_with(':') ? ":" : "", 2).value_or(0);
  if (!zone_hours || !text.empty()) return {};
  return seconds - sign * (*zone_hours * 3600 + zone_minutes * 60);
}

}  // namespace

std::optional<double> to_number(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double number = 0;
  const char* end = std::to_address(cell.end());
  const auto result = fast_float::from_chars(std::to_address(cell.begin()), end, number);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(number)) return {};
  return number;
}

bool is_missing(std::string_view cell) {
  return cell.empty() ||
         is_one_of(cell, {"na", "n/a", "nan", "null", "none", "nil", "\\n", "?", "#n/a", "<na>"});
}

bool is_infinity(std::string_view cell) {
  if (cell.starts_with('+') || cell.starts_with('-')) cell.remove_prefix(1);
  return is_one_of(cell, {"inf", "infinity"});
}

std::optional<double> to_feature_number(std::string_view cell) {
  if (cell.empty()) return NAN;
  if (const auto number = to_number(cell)) return number;
  if (is_missing(cell)) return NAN;
  if (is_infinity(cell)) return std::numeric_limits<double>::max() * (cell.starts_with('-') ? -1 : 1);
  return {};
}

std::optional<double> to_label(std::string_view cell) {
  if (const auto number = to_number(cell)) return number;
  if (is_one_of(cell, {"true", "yes", "t", "y"})) return 1;
  if (is_one_of(cell, {"false", "no", "f", "n"})) return 0;
  return {};
}

std::optional<double> to_time(std::string_view cell) {
  if (const auto number = to_number(cell)) return number;
  const auto year = take_field(cell, "", 4);
  const auto month = take_field(cell, "-/", 2);
  const auto day = take_field(cell, "-/", 2);
  const auto seconds = time_of_day(cell);
  if (!year || !month || !day || !seconds) return {};
  const auto date = std::chrono::year(*year) / *month / *day;
  if (!date.ok()) return {};
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) * 86400 + *seconds;
}

bool is_localised_number(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  if (cell.empty() || !is_digit(cell.front()) || !is_digit(cell.back()) || to_number(cell)) return false;
  // French and others group digits with a space that does not break.
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    if (cell.find(space) == std::string_view::npos || cell.size() > 40) continue;
    std::string plain(cell);
    return is_localised_number(plain.replace(plain.find(space), space.size(), " "));
  }
  const auto take_digits = [&] {
    const std::size_t count = std::ranges::find_if_not(cell, is_digit) - cell.begin();
    cell.remove_prefix(count);
    return count;
  };
  const std::size_t leading = take_digits();
  if (cell.empty()) return false;
  const char separator = cell.front();
  bool grouped = false;
  while (leading <= 3 && std::string_view(",. '").find(separator) != std::string_view::npos &&
         cell.starts_with(separator) && std::min(cell.find_first_not_of("0123456789", 1), cell.size()) == 4) {
    cell.remove_prefix(4);
    grouped = true;
  }
  if (cell.empty()) return true;
  const bool has_fraction =
      grouped ? cell.front() != separator && (cell.front() == '.' || cell.front() == ',') : separator == ',';
  cell.remove_prefix(1);
  return has_fraction && take_digits() != 0 && cell.empty();
}

std::string_view without_zero_fraction(std::string_view value) {
  if (value.size() > 2 && value.back() == '0') {
    const std::size_t point = value.find_last_not_of('0');
    const std::size_t sign = value.front() == '-' ? 1 : 0;
    if (point != std::string_view::npos && point > sign && value[point] == '.' &&
        std::ranges::all_of(value.substr(sign, point - sign), is_digit)) {
      value = value.substr(0, point);
    }
  }
  return value;
}

std::uint64_t key_of(std::string_view value) {
  value = without_zero_fraction(value);
  return XXH3_64bits(value.empty() ? "" : value.data(), value.size());
}

void push_list(std::string_view cell, std::vector<std::uint64_t>& words) {
  const std::size_t start = words.size();
  words.push_back(0);
  while (!cell.empty()) {
    const std::size_t bar = std::min(cell.find('|'), cell.size());
    if (const std::string_view item = trim(cell.substr(0, bar)); !item.empty()) {
      words.insert(words.end(), {key_of(item), 0});
      ++words[start];
    }
    cell.remove_prefix(std::min(bar + 1, cell.size()));
  }
  // This keeps the sum of a long list about as large as one row.
  for (std::size_t i = start + 2; i < words.size(); i += 2) {
    words[i] = std::bit_cast<std::uint64_t>(1 / std::sqrt(static_cast<double>(words[start])));
  }
}

std::optional<LibfmCell> to_libfm_cell(std::string_view cell) {
  const std::size_t colon = cell.find(':');
  if (colon == 0 || colon == std::string_view::npos) return {};
  std::string_view id = cell.substr(0, colon);
  const auto value = to_number(cell.substr(colon + 1));
  if (!value || !std::ranges::all_of(id, is_digit)) return {};
  while (id.size() > 1 && id.front() == '0') id.remove_prefix(1);
  return LibfmCell{id, *value};
}

}  // namespace holdall::detail
