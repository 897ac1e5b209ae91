#include "holdall/data/values/labels.h"

#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

[[noreturn]] void refuse_missing_label() { fail("is not a label; drop the rows that have none"); }

// NaN if it is missing.
std::optional<double> plain_number_of(Value value, const Style& style) {
  const std::optional<Number> number = number_of(value, style);
  if (number) return number->is_percent ? number->value / 100 : number->value;
  if (value.type == ValueType::text && is_any_number(to_amount(value.bytes).number))
    throw ValueError(number_fault(value, style));
  return {};
}

std::optional<double> label_number_of(Value value, const Style& style) {
  if (const std::optional<double> number = plain_number_of(value, style)) return number;
  const std::optional<bool> flag = value.type == ValueType::text ? to_short_flag(value.bytes) : std::nullopt;
  return flag ? std::optional(*flag ? 1.0 : 0.0) : std::nullopt;
}

bool rule_holds(Value value, const Label& label, const Style& style) {
  const std::optional<double> operand = to_number(label.operand);
  if (!operand) {
    const std::string text = text_of(value);
    const bool is_equal = equal_in_any_case(composed(text), composed(label.operand));
    // "none" is as likely to be the name of an outcome.
    if (!is_equal && is_missing(text) && lowercase(text) != "none") refuse_missing_label();
    return is_equal == (label.comparison == "==");
  }
  const double number = label_number_of(value, style).value_or(NAN);
  if (std::isnan(number)) fail("is not a number, which the label's rule needs");
  if (number == *operand) return label.comparison.ends_with('=') && label.comparison != "!=";
  return label.comparison == "!=" || label.comparison.starts_with(number < *operand ? '<' : '>');
}

}  // namespace

double label_of(Value value, const Label& label, const Style& style) {
  if (value.is_empty()) refuse_missing_label();
  if (!label.comparison.empty()) return rule_holds(value, label, style) ? 1 : 0;
  const std::optional<double> number = label_number_of(value, style);
  if (!number)
    fail("is not a number, true/false or yes/no; for other labels give a rule such as --label 'action==buy'");
  if (std::isnan(*number) || is_infinity(value.bytes)) refuse_missing_label();
  if (std::abs(*number) > kLargestValue) fail("is too large for a label");
  if (label.task != Task::classification || *number == label.positive || *number == label.negative)
    return *number;
  // 0 and -1 are two spellings of "no".
  if ((*number == 0 || *number == -1) && label.positive == 1 && (label.negative == 0 || label.negative == -1))
    return label.negative;
  fail("is neither of the training data's labels, {} and {}", label.negative, label.positive);
}

double weight_of(Value value, const Style& style) {
  const double weight = plain_number_of(value, style).value_or(NAN);
  if (std::isnan(weight) || weight < 0 || weight > kLargestValue)
    fail("is not a weight, a number from 0 to 1e18");
  return weight;
}

}  // namespace holdall::detail
