#include "holdall/data/values/numbers.h"

#include <algorithm>
#include <array>
#include <string>

#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kLongestLocalNumber = 64;

std::size_t leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of("0123456789"), text.size());
}

std::optional<double> with_mark(std::string_view cell, DecimalMark mark) {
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
  // French and others group digits with a space that does not break.
  const std::array<std::string_view, 6> separators = {
      mark == DecimalMark::comma ? "." : ",", " ", "'", "’", "\u00a0", "\u202f"};
  const auto* separator = std::ranges::find_if(separators, [&](auto its) { return cell.starts_with(its); });
  while (separator != separators.end() && cell.starts_with(*separator)) {
    cell.remove_prefix(separator->size());
    if (!may_be_grouped || leading_digits(cell) != 3) return {};
    plain += cell.substr(0, 3);
    cell.remove_prefix(3);
  }
  if (cell.starts_with(mark == DecimalMark::comma ? ',' : '.')) {
    cell.remove_prefix(1);
    if (leading_digits(cell) == 0) return {};
    plain += '.';
  } else if (cell.starts_with('.')) {
    return {};
  }
  return to_number(plain.append(cell));
}

}  // namespace

std::optional<double> to_local_number(std::string_view cell, std::optional<DecimalMark> mark) {
  if (mark != DecimalMark::comma || cell.find('.') == std::string_view::npos) {
    if (const auto number = to_number(cell)) return number;
  }
  if (mark) return with_mark(cell, *mark);
  const std::optional<double> number = with_mark(cell, DecimalMark::point);
  return number == with_mark(cell, DecimalMark::comma) ? number : std::nullopt;
}

std::optional<double> with_either_mark(std::string_view cell) {
  const std::optional<double> number = with_mark(cell, DecimalMark::point);
  return number ? number : with_mark(cell, DecimalMark::comma);
}

bool is_localised_number(std::string_view cell) { return !to_number(cell) && with_either_mark(cell); }

std::string_view without_comma_zero(std::string_view cell) {
  // Three zeros may be thousands.
  if (!cell.ends_with(",0") && !cell.ends_with(",00")) return cell;
  const std::string_view whole = cell.substr(0, cell.rfind(','));
  const std::string_view digits = whole.substr(whole.starts_with('-') ? 1 : 0);
  return !digits.empty() && leading_digits(digits) == digits.size() ? whole : cell;
}

}  // namespace holdall::detail
