#include "holdall/serving/json_errors.h"

#include <fmt/core.h>

#include "holdall/base/unicode.h"

namespace holdall::detail {
namespace {

std::size_t utf8_prefix_length(std::string_view body) {
  std::size_t length = 0;
  while (const std::optional<CodePoint> next = first_code_point(body.substr(length))) length += next->bytes;
  return length;
}

std::size_t first_control_in_string(std::string_view body) {
  bool is_in_string = false;
  bool is_escaped = false;
  for (std::size_t offset = 0; offset < body.size(); ++offset) {
    if (is_in_string && static_cast<unsigned char>(body[offset]) < ' ') return offset;
    if (body[offset] == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = body[offset] == '\\' && !is_escaped;
  }
  return body.size();
}

}  // namespace

// The parser finds bad characters in a pass over the whole body, before it has come to any field.
std::string describe_json_error(const simdjson::simdjson_error& error, std::string_view body) {
  // This comes first, as the parser takes the zero bytes of UTF-16 for control characters.
  if (!is_utf8(body)) return fmt::format("the byte at offset {} is not UTF-8", utf8_prefix_length(body));
  if (error.error() != simdjson::UNESCAPED_CHARS) return error.what();
  return fmt::format(R"(a string has a control character at offset {}; escape it, as in \t or \n)",
                     first_control_in_string(body));
}

}  // namespace holdall::detail
