#include "holdall/io/quoting.h"

#include <nlohmann/json.hpp>

#include "holdall/base/text.h"
#include "holdall/base/unicode.h"

namespace holdall::detail {

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// It must be UTF-8, and has three escapes.
std::string prometheus_label(std::string_view text) {
  std::string value = "\"";
  for (const char byte : is_utf8(text) ? std::string(text) : printable(text)) {
    if (byte == '"' || byte == '\\' || byte == '\n') value += '\\';
    value += byte == '\n' ? 'n' : byte;
  }
  return value + '"';
}

}  // namespace holdall::detail
