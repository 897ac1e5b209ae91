// Internal: what is said of a body that is not JSON.
#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>

namespace holdall::detail {

/// The parser's words, and for a character that JSON does not allow, its offset in the body.
std::string describe_json_error(const simdjson::simdjson_error& error, std::string_view body);

}  // namespace holdall::detail
