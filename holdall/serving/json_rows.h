// Internal: the body of POST /predict.
#pragma once

#include <string>

#include "holdall/serving/request_rows.h"

namespace holdall::detail {

/// The spare capacity that the parser wants after a body.
inline constexpr std::size_t kJsonPadding = 64;

/// Reads `{"rows": [{column: value, ...}, ...], "shared": {column: value, ...}}`. Throws ValueError that
/// names the field. The body must have that spare capacity. Several threads may each read a part of it.
void read_json_rows(const std::string& body, RequestRows& request, RequestPart part = {});

}  // namespace holdall::detail
