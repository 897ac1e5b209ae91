#include "holdall/data/values/words.h"

#include <fast_float/fast_float.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <memory>

#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return equal_in_any_case(cell, word); });
}

}  // namespace

std::optional<double> to_number(std::string_view cell) {
  // Most numbers in a log are small counts, and a double holds any 15 digits.
  if (!cell.empty() && cell.size() <= 15) {
    std::int64_t whole = 0;
    const auto* letter = cell.begin();
    for (; letter != cell.end() && is_digit(*letter); ++letter) whole = whole * 10 + (*letter - '0');
    if (letter == cell.end()) return static_cast<double>(whole);
  }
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

bool is_missing_number(std::string_view cell) {
  return is_missing(cell) ||
         is_one_of(cell, {"-", "--", "–", "—", ".", "n.a.", "-nan", "nat", "missing", "(null)", "undefined",
                          "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"});
}

bool is_infinity(std::string_view cell) {
  if (cell.starts_with('+') || cell.starts_with('-')) cell.remove_prefix(1);
  return is_one_of(cell, {"inf", "infinity"});
}

std::optional<bool> to_flag(std::string_view cell) {
  if (is_one_of(cell, {"true", "yes"})) return true;
  if (is_one_of(cell, {"false", "no"})) return false;
  return {};
}

std::optional<double> to_label(std::string_view cell) {
  if (const auto number = to_number(cell)) return number;
  if (is_one_of(cell, {"true", "yes", "t", "y"})) return 1;
  if (is_one_of(cell, {"false", "no", "f", "n"})) return 0;
  return {};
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
  IdLog none;
  return key_of(value, none);
}

std::uint64_t key_of(std::string_view value, IdLog& log) {
  value = without_zero_fraction(value);
  const std::uint64_t key = XXH3_64bits(value.empty() ? "" : value.data(), value.size());
  log.note(key, value);
  return key;
}

void push_list(std::string_view cell, std::vector<std::uint64_t>& words, std::string_view separators,
               IdLog& log) {
  const std::size_t start = words.size();
  words.push_back(0);
  while (!cell.empty()) {
    const std::size_t bar = std::min(
        separators.size() == 1 ? cell.find(separators.front()) : cell.find_first_of(separators), cell.size());
    if (const std::string_view item = trim(cell.substr(0, bar)); !item.empty()) {
      words.insert(words.end(), {key_of(item, log), 0});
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

std::optional<LibfmCell> to_libffm_cell(std::string_view cell) {
  std::size_t field = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), field);
  if (error != std::errc() || end == cell.end() || *end != ':') return {};
  std::optional<LibfmCell> parsed = to_libfm_cell({end + 1, cell.end()});
  if (parsed) parsed->field = field;
  return parsed;
}

}  // namespace holdall::detail
