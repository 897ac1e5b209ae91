#include "holdall/data/values/ids.h"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr std::array<std::size_t, 4> kUuidDashes = {8, 13, 18, 23};
constexpr std::size_t kMostIdDigits = 80;

// pandas writes the ids of a column as 17.0 as soon as one is missing. Three zeros after a comma may be
// thousands.
std::string_view without_zero_fraction(std::string_view id, char mark) {
  if (!id.ends_with('0')) return id;
  const std::size_t point = id.find_last_not_of('0');
  if (point == std::string_view::npos || id[point] != mark || (mark == ',' && id.size() - point > 3))
    return id;
  const std::size_t sign = id.front() == '-' ? 1 : 0;
  return is_digits(id.substr(sign, point - sign)) ? id.substr(0, point) : id;
}

// The digits of a plain numeral, if it is a whole number. No float is involved, so that none is lost.
std::optional<std::string> whole_digits(std::string_view numeral) {
  const std::string sign = numeral.starts_with('-') ? "-" : "";
  if (!numeral.empty() && !is_digit(numeral.front()) && numeral.front() != '.') numeral.remove_prefix(1);
  const std::size_t exponent_mark = std::min(numeral.find_first_of("eE"), numeral.size());
  const bool has_exponent = exponent_mark != numeral.size();
  std::string digits(numeral.substr(0, exponent_mark));
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const double length = static_cast<double>(point) +
                        (has_exponent ? to_number(numeral.substr(exponent_mark + 1)).value_or(-1e9) : 0);
  if (length < 1 || length > kMostIdDigits ||
      digits.find_first_not_of('0', static_cast<std::size_t>(length)) != std::string::npos)
    return {};
  digits.resize(static_cast<std::size_t>(length), '0');
  if (has_exponent) digits.erase(0, std::min(digits.find_first_not_of('0'), digits.size() - 1));
  return digits == "0" ? digits : sign + digits;
}

// An id is whole, and that mostly tells which mark it has. Where it does not, as in 17.000, the style does.
std::optional<std::string> whole_id(std::string_view cell, const Style& style) {
  const auto by = [&](DecimalMark mark) {
    const std::optional<std::string> plain = plain_numeral(cell, mark);
    return plain ? whole_digits(*plain) : std::nullopt;
  };
  const bool has_comma = style.decimal == DecimalMark::comma && !style.takes_either_mark;
  const std::optional<std::string> first = by(has_comma ? DecimalMark::comma : DecimalMark::point);
  return first ? first : by(has_comma ? DecimalMark::point : DecimalMark::comma);
}

std::optional<std::string> dashed_uuid(std::string_view cell) {
  if (cell.starts_with('{') && cell.ends_with('}')) cell = cell.substr(1, cell.size() - 2);
  std::string id = lowercase(cell);
  for (const std::size_t dash : cell.size() == 32 ? std::span(kUuidDashes) : std::span<const std::size_t>())
    id.insert(dash, 1, '-');
  return is_uuid(id) ? std::optional(std::move(id)) : std::nullopt;
}

// Text from a web page has spaces that do not break.
std::string in_plain_form(std::string_view id) {
  std::string text = composed(id);
  constexpr std::string_view kNoBreak = "\u00a0";
  if (text.find(kNoBreak) == std::string::npos) return text;
  std::string plain;
  for (std::size_t at = 0; at < text.size();) {
    const bool is_space = text.compare(at, kNoBreak.size(), kNoBreak) == 0;
    plain += is_space ? ' ' : text[at];
    at += is_space ? kNoBreak.size() : 1;
  }
  return std::string(trim(plain));
}

// Nothing if the id has its usual spelling.
std::optional<std::string> respelled(std::string_view id, bool is_text, const Column& column,
                                     const Style& style) {
  const Normalisation& rules = column.normalisation;
  if (column.is_flag) {
    if (const std::optional<bool> flag = to_short_flag(id)) return *flag ? "1" : "0";
  }
  if (rules.id_form != IdForm::text && !is_digits(id) && is_missing_number(id)) return "";
  if (column.has_both_readings && is_text && !is_digits(id)) {
    // Its two readings must agree, so what is a number is the id of that number.
    const std::optional<Number> number = number_of(Value::text(id), style);
    const bool is_amount = column.kind == ColumnKind::number || to_amount(id).number != id;
    if (number && is_amount) return std::isnan(number->value) ? "" : fmt::format("{:.17g}", number->value);
  }
  if (rules.id_form == IdForm::uuid) {
    if (auto uuid = dashed_uuid(id)) return uuid;
  }
  if (rules.id_form == IdForm::whole_number) {
    // A plus before bare digits is a telephone number's.
    const bool is_plain = is_digits(id.substr(id.starts_with('+') ? 1 : 0));
    std::optional<std::string> digits = is_plain ? std::nullopt : whole_id(id, is_text ? style : Style{});
    const std::string_view whole = digits ? *digits : id;
    const std::size_t width = rules.is_always_padded ? rules.padded_widths.front() : 0;
    if (whole.size() < width && is_digits(whole)) return std::string(width - whole.size(), '0').append(whole);
    if (digits) return digits;
  }
  return rules.composes_accents && !is_ascii(id) ? std::optional(in_plain_form(id)) : std::nullopt;
}

template <class T>
std::string number_text(T number) {
  return fmt::format(FMT_COMPILE("{}"), number);
}

// Without `reads_any_list`, a bar ends each item of a list that is one id.
std::string with_ended_items(Value value) {
  if (value.type != ValueType::list) return text_of(value);
  std::string text;
  for (std::string_view rest = value.bytes; !rest.empty();) text += with_ended_items(take_item(rest)) + '|';
  return text;
}

}  // namespace

std::uint64_t key_of(std::string_view text) {
  return XXH3_64bits(text.empty() ? "" : text.data(), text.size());
}

std::string text_of(Value value) {
  switch (value.type) {
    case ValueType::int64: return number_text(value.as<std::int64_t>());
    case ValueType::float64:
    case ValueType::duration: return number_text(value.as<double>());
    case ValueType::float32: return number_text(value.as<float>());
    case ValueType::flag: return value.as<bool>() ? "True" : "False";
    case ValueType::date:
    case ValueType::local_time:
    case ValueType::utc_time: return date_text(value);
    case ValueType::uuid: {
      const auto bytes = value.as<std::array<unsigned char, 16>>();
      return dashed_uuid(fmt::format("{:02x}", fmt::join(bytes, ""))).value_or("");
    }
    case ValueType::list: {
      std::string text;
      for (std::string_view rest = value.bytes; !rest.empty(); text += rest.empty() ? "" : "|")
        text += text_of(take_item(rest));
      return text;
    }
    case ValueType::sparse: return "the line's cells";
    default: return std::string(value.bytes);
  }
}

std::string_view id_text(Value value, const Column& column, const Style& style, std::string& scratch) {
  const bool is_text = value.type == ValueType::text;
  std::string_view id = value.bytes;
  if (!is_text) {
    scratch = column.normalisation.reads_any_list ? text_of(value) : with_ended_items(value);
    // Another column holds a UUID as it holds any bytes.
    if (value.type == ValueType::uuid && column.normalisation.id_form != IdForm::uuid)
      std::erase(scratch, '-');
    id = scratch;
  }
  if (is_text && style.has_comma_zeros()) id = without_zero_fraction(id, ',');
  if (std::optional<std::string> other = respelled(id, is_text, column, style))
    id = scratch = std::move(*other);
  return without_zero_fraction(id, '.');
}

std::uint64_t group_key_of(Value value, const Column& column, const Style& style) {
  std::string scratch;
  const std::string_view text = id_text(value, column, style, scratch);
  // Of a feature, training has found whether NA and its like are ids.
  return text.empty() || (!column.is_feature() && is_missing(text)) ? 0 : key_of(text);
}

bool are_plain_ids(std::string_view texts, const Column& column) {
  const Normalisation& rules = column.normalisation;
  if (column.is_flag || rules.id_form == IdForm::uuid || rules.is_always_padded) return false;
  // Without branches, so that the compiler takes many bytes at once.
  unsigned char has_non_digit = 0;
  unsigned char has_mark = 0;
  for (const char byte : texts) {
    has_non_digit |= static_cast<unsigned char>(byte - '0') > 9 ? 1 : 0;
    has_mark |= (static_cast<unsigned char>(byte) >> 7) | (byte == '.' ? 1 : 0) | (byte == ',' ? 1 : 0);
  }
  return (rules.id_form == IdForm::whole_number ? has_non_digit : has_mark) == 0;
}

bool is_uuid(std::string_view text) {
  const auto is_hex = [](unsigned char byte) { return std::isxdigit(byte) != 0; };
  return text.size() == 36 &&
         std::ranges::all_of(kUuidDashes, [&](std::size_t at) { return text[at] == '-'; }) &&
         std::ranges::count_if(text, is_hex) == 32;
}

IdDamage damage_of(Value value) {
  if (value.type == ValueType::float32)
    return std::abs(value.as<float>()) >= 0x1p24F ? IdDamage::rounded : IdDamage::none;
  if (value.type == ValueType::float64)
    return std::abs(value.as<double>()) >= 0x1p53 ? IdDamage::rounded : IdDamage::none;
  if ((value.type != ValueType::text && value.type != ValueType::numeral) || is_digits(value.bytes))
    return IdDamage::none;
  // A float is written with a fraction, or with the sign of its exponent. A hexadecimal id has neither.
  const std::string_view cell = value.bytes;
  const std::size_t exponent = cell.find_first_of("eE");
  const std::size_t whole = leading_digits(cell.substr(cell.starts_with('-') ? 1 : 0));
  if (exponent == std::string_view::npos ? whole < 16 || cell.find_first_of(".,") == std::string_view::npos
                                         : cell.find_first_of(".,+") == std::string_view::npos)
    return IdDamage::none;
  const std::optional<Number> number = number_of(value, {.takes_either_mark = true});
  if (!number || !(std::abs(number->value) >= 1e11)) return IdDamage::none;
  if (std::abs(number->value) >= 0x1p53) return IdDamage::rounded;
  // Round ids such as 1.2e+12 are exact, and so are those that have all of their digits.
  const bool has_lost_digits = exponent != std::string_view::npos && exponent > 3 &&
                               static_cast<double>(exponent) < std::log10(std::abs(number->value));
  return has_lost_digits ? IdDamage::shortened : IdDamage::none;
}

}  // namespace holdall::detail
