#include "holdall/config/toml.h"

#include <toml++/toml.h>

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

using config::Value;

Value convert(const toml::node& node) {
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* real = node.as_floating_point()) return real->get();
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* array = node.as_array()) {
    Value::List list;
    for (const toml::node& item : *array) list.push_back(convert(item));
    return list;
  }
  if (const auto* entries = node.as_table()) {
    Value::Table table;
    for (const auto& [key, item] : *entries) table.emplace_back(key.str(), convert(item));
    return table;
  }
  fail("dates and times are not settings; put the text in quotes");
}

void flatten(const toml::table& table, const std::string& prefix, const std::string& source,
             std::vector<TomlSetting>& settings) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    const std::size_t line = node.source().begin.line;
    const auto* section = node.as_table();
    if (section != nullptr && !(section->empty() && section->is_inline())) {
      flatten(*section, key + '.', source, settings);
      continue;
    }
    try {
      settings.push_back({key, section != nullptr ? Value() : convert(node), line});
    } catch (const ValueError& error) {
      fail("{}:{}: {}", source, line, error.what());
    }
  }
}

// The parser limits the nesting of values, but recurses once for every part of a dotted key.
void refuse_deep_keys(std::string_view text, const std::string& source) {
  constexpr int kMaxDots = 4096;
  int dots = 0;
  std::size_t line = 1;
  for (const char letter : text) {
    if (letter == '\n') ++line;
    if (letter == '\n' || letter == '=') dots = 0;
    if (letter == '.' && ++dots > kMaxDots) fail("{}:{}: the line is nested too deeply", source, line);
  }
}

}  // namespace

std::vector<TomlSetting> parse_toml_document(std::string_view text, const std::string& source) {
  refuse_deep_keys(text, source);
  std::vector<TomlSetting> settings;
  try {
    flatten(toml::parse(text), "", source, settings);
  } catch (const toml::parse_error& error) {
    fail("{}:{}:{}: {}", source, error.source().begin.line, error.source().begin.column,
         printable(error.description()));
  }
  std::ranges::stable_sort(settings, {}, &TomlSetting::line);
  return settings;
}

Value parse_toml_value(std::string_view text) {
  refuse_deep_keys(text, "value");
  try {
    const toml::table document = toml::parse("value = " + std::string(text));
    if (document.size() == 1) return convert(*document.get("value"));
  } catch (const toml::parse_error& error) {
    fail("{} is not a TOML value: {}", quote(text), printable(error.description()));
  }
  fail("{} is more than one value", quote(text));
}

}  // namespace holdall::detail
