// Internal: the body of POST /predict.
#pragma once

#include <string>

#include "holdall/serving/request_rows.h"

namespace holdall::detail {

/// The spare capacity that the parser wants after a body.
inline constexpr std::size_t kJsonPadding = 64;

/// Reads `{"rows": [{column: value, ...}, ...], "shared": {column: value, ...}}`. Throws ValueError that
/// names the field.
void read_json_rows(std::string& body, RequestRows& request);

}  // namespace holdall::detail
