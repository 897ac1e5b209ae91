#include "holdall/config/codec.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/number_in.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/config/toml.h"

namespace holdall::detail {
namespace {

using config::Value;

template <class T>
const T& expect(const Value& value, std::string_view what) {
  if (const T* content = value.get_if<T>()) return *content;
  const auto* text = value.get_if<std::string>();
  fail("expected {}, not {}", what,
       text != nullptr ? quote(*text) : printable(value.to_toml().substr(0, 80)));
}

}  // namespace

bool decode_flag(const Value& value) { return expect<bool>(value, "true or false"); }

std::int64_t decode_integer(const Value& value, std::int64_t lowest, std::int64_t highest) {
  const std::int64_t integer = expect<std::int64_t>(value, "a whole number");
  if (integer < lowest || integer > highest) fail("{} is outside {} to {}", integer, lowest, highest);
  return integer;
}

double decode_real(const Value& value, double largest) {
  if (const auto* integer = value.get_if<std::int64_t>()) return static_cast<double>(*integer);
  const double real = expect<double>(value, "a number");
  if (!(std::abs(real) <= largest)) fail("expected a finite number of at most {:.3g}, not {}", largest, real);
  return real;
}

const std::string& decode_text(const Value& value) {
  const auto& text = expect<std::string>(value, "text");
  if (!is_utf8(text)) fail("{} is not UTF-8 text", quote(text));
  return text;
}

std::size_t decode_choice(const Value& value, std::span<const std::string_view> names) {
  const std::vector<std::string> choices(names.begin(), names.end());
  const auto& name = expect<std::string>(value, "one of " + join(choices));
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end())
    fail("{} is not one of {}{}", quote(name), join(choices), suggestion(name, choices));
  return static_cast<std::size_t>(found - choices.begin());
}

const Value::List& decode_list(const Value& value) { return expect<Value::List>(value, "a list"); }

// Text that does not parse stays text, so that decoding reports it with the expected type.
Value parse_flag(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  return std::string(text);
}

Value parse_number(std::string_view text) {
  std::string_view digits = trim(text);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  if (const auto integer = number_in<std::int64_t>(digits)) return *integer;
  if (const auto real = number_in<double>(digits)) return *real;
  return std::string(text);
}

Value parse_list(std::string_view text, Value (*parse_item)(std::string_view)) {
  text = trim(text);
  if (text.starts_with('[')) return parse_toml_value(text);
  Value::List list;
  while (!text.empty()) {
    const std::size_t comma = std::min(text.find(','), text.size());
    list.push_back(parse_item(trim(text.substr(0, comma))));
    text.remove_prefix(std::min(comma + 1, text.size()));
  }
  return list;
}

Value parse_table(std::string_view text) { return parse_toml_value(text); }

double shortest_double(float value) {
  const double shortest = number_in<double>(fmt::format("{}", value)).value_or(value);
  const bool same = static_cast<float>(shortest) == value;
  return same && std::abs(shortest) <= std::numeric_limits<float>::max() ? shortest : value;
}

std::string choice_type(std::span<const std::string_view> names) {
  return join(std::vector<std::string>(names.begin(), names.end()), "|");
}

std::string cpp_string(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += code < 0x20 || code == 0x7F ? fmt::format("\\{:03o}", code) : std::string(1, letter);
  }
  literal += '"';
  return text.find('\0') == std::string_view::npos ? literal
                                                   : fmt::format("std::string({}, {})", literal, text.size());
}

std::string cpp_braces(std::span<const std::string> items) { return '{' + join(items) + '}'; }

}  // namespace holdall::detail
