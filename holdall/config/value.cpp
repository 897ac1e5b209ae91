#include "holdall/config/value.h"

#include <fmt/core.h>

#include "holdall/base/text.h"

namespace holdall::config {
namespace {

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') {
      literal += {'\\', letter};
    } else if (letter == '\t') {
      literal += "\\t";
    } else if (code < 0x20 || code == 0x7F) {
      literal += fmt::format("\\u{:04X}", code);
    } else {
      literal += letter;
    }
  }
  return literal + '"';
}

}  // namespace

bool Value::operator==(const Value& other) const { return data_ == other.data_; }

std::string Value::to_toml() const {
  if (const auto* flag = get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = get_if<std::int64_t>()) return std::to_string(*integer);
  if (const auto* text = get_if<std::string>()) return string_literal(*text);
  if (const auto* real = get_if<double>()) {
    const std::string digits = fmt::format("{}", *real);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  std::vector<std::string> parts;
  if (const auto* list = get_if<List>()) {
    for (const Value& item : *list) parts.push_back(item.to_toml());
    return '[' + detail::join(parts) + ']';
  }
  if (const auto* table = get_if<Table>()) {
    for (const auto& [key, item] : *table) parts.push_back(key + " = " + item.to_toml());
  }
  return '{' + detail::join(parts) + '}';
}

}  // namespace holdall::config
