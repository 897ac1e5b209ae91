#include "holdall/data/values/words.h"

#include <algorithm>
#include <initializer_list>

#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

bool is_one_of(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return equal_in_any_case(cell, word); });
}

}  // namespace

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

std::optional<bool> to_short_flag(std::string_view cell) {
  if (is_one_of(cell, {"t", "y"})) return true;
  if (is_one_of(cell, {"f", "n"})) return false;
  return to_flag(cell);
}

}  // namespace holdall::detail
