// Internal: TOML text to values.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/config/value.h"

namespace holdall::detail {

struct TomlSetting {
  std::string key;
  config::Value value;
  std::size_t line = 0;
};

/// The settings of a document by dotted key, in file order. `source` names it in errors.
std::vector<TomlSetting> parse_toml_document(std::string_view text, const std::string& source);

config::Value parse_toml_value(std::string_view text);

}  // namespace holdall::detail
