#include "holdall/data/values/numbers.h"

#include <fast_float/fast_float.h>
#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "holdall/base/unicode.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kLongestLocalNumber = 64;
// French and others use spaces that do not break.
constexpr std::array<std::string_view, 3> kSpaces = {" ", "\u00a0", "\u202f"};

std::optional<double> with_mark(std::string_view cell, DecimalMark mark) {
  const std::optional<std::string> plain = plain_numeral(cell, mark);
  return plain ? to_number(*plain) : std::nullopt;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_minus(std::string_view& text) { return take_prefix(text, "-") || take_prefix(text, "\u2212"); }

std::string_view without_spaces(std::string_view text) {
  for (const std::string_view space : kSpaces) {
    take_prefix(text, space);
    if (text.ends_with(space)) text.remove_suffix(space.size());
  }
  return text;
}

// Whether `sign` is a percent or a currency sign, the latter perhaps after a country's letters, as in US$.
bool read_sign(std::string_view sign, Amount& amount) {
  if (sign == "%") return amount.is_percent = true;
  for (int letters = 0; letters < 2 && !sign.empty() && sign.front() >= 'A' && sign.front() <= 'Z'; ++letters)
    sign.remove_prefix(1);
  const std::optional<CodePoint> first = first_code_point(sign);
  if (!first || first->bytes != sign.size() || !is_currency_sign(first->code)) return false;
  amount.currency = first->code;
  return true;
}

}  // namespace

std::optional<double> to_number(std::string_view cell) {
  if (const double number = to_short_number(cell); !std::isnan(number)) return number;
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double number = 0;
  const char* end = std::to_address(cell.end());
  const auto result = fast_float::from_chars(std::to_address(cell.begin()), end, number);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(number)) return {};
  return number;
}

std::optional<std::string> plain_numeral(std::string_view cell, DecimalMark mark) {
  if (cell.size() > kLongestLocalNumber) return {};
  std::string plain;
  if (cell.starts_with('-') || cell.starts_with('+')) {
    plain = cell.front();
    cell.remove_prefix(1);
  }
  const std::size_t leading = leading_digits(cell);
  if (leading == 0) return {};
  const bool may_be_grouped = leading <= 3 && cell.front() != '0';
  plain += cell.substr(0, leading);
  cell.remove_prefix(leading);
  const std::array<std::string_view, 6> separators = {
      mark == DecimalMark::comma ? "." : ",", "'", "’", kSpaces[0], kSpaces[1], kSpaces[2]};
  const auto* separator = std::ranges::find_if(separators, [&](auto its) { return cell.starts_with(its); });
  while (separator != separators.end() && take_prefix(cell, *separator)) {
    if (!may_be_grouped || leading_digits(cell) != 3) return {};
    plain += cell.substr(0, 3);
    cell.remove_prefix(3);
  }
  if (take_prefix(cell, mark == DecimalMark::comma ? "," : ".")) {
    if (leading_digits(cell) == 0) return {};
    plain += '.';
  } else if (cell.starts_with('.')) {
    return {};
  }
  plain += cell;
  return to_number(plain) ? std::optional(std::move(plain)) : std::nullopt;
}

std::optional<double> to_local_number(std::string_view cell, std::optional<DecimalMark> mark) {
  if (mark != DecimalMark::comma || cell.find('.') == std::string_view::npos) {
    if (const auto number = to_number(cell)) return number;
  }
  if (mark) return with_mark(cell, *mark);
  const std::optional<double> number = with_mark(cell, DecimalMark::point);
  return number == with_mark(cell, DecimalMark::comma) ? number : std::nullopt;
}

bool is_any_number(std::string_view cell) {
  return to_local_number(cell, DecimalMark::point) || with_mark(cell, DecimalMark::comma);
}

Amount to_amount(std::string_view cell) {
  const Amount plain{cell};
  if (cell.empty() || cell.size() > kLongestLocalNumber || (is_digit(cell.front()) && is_digit(cell.back())))
    return plain;
  Amount amount;
  // Accountants write a negative amount in parentheses.
  const bool is_enclosed = cell.starts_with('(') && cell.ends_with(')');
  if (is_enclosed) cell = cell.substr(1, cell.size() - 2);
  const bool has_true_minus = cell.starts_with("\u2212");
  amount.is_negative = is_enclosed || take_minus(cell);
  if (!amount.is_negative) take_prefix(cell, "+");

  const std::size_t first = cell.find_first_of("0123456789.");
  const std::size_t last = cell.find_last_of("0123456789");
  if (last == std::string_view::npos) return plain;
  std::string_view before = cell.substr(0, first);
  if (!amount.is_negative && before.ends_with('-')) {
    amount.is_negative = true;
    before.remove_suffix(1);
  }
  before = without_spaces(before);
  const std::string_view after = without_spaces(cell.substr(last + 1));
  amount.number = cell.substr(first, last + 1 - first);
  if (before.empty() == after.empty()) {
    // Without a sign, (1,2) is a pair.
    const bool is_negated =
        has_true_minus || (is_enclosed && to_local_number(amount.number, DecimalMark::point));
    return before.empty() && is_negated ? amount : plain;
  }
  return read_sign(before.empty() ? after : before, amount) ? amount : plain;
}

double widened(float number) {
  if (!std::isfinite(number) || (std::abs(number) < 0x1p24F && number == std::trunc(number))) return number;
  std::array<char, 32> digits{};
  return to_number({digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), number)})
      .value_or(number);
}

}  // namespace holdall::detail
