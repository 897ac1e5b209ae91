// Internal: a request's body that was sent compressed.
#pragma once

#include <string>
#include <string_view>

#include "holdall/serving/memory_budget.h"

namespace holdall::detail {

/// Takes gzip's format or zlib's. Throws Refusal past `max_bytes`, and ValueError if it is damaged.
std::string inflate_body(std::string_view body, std::int64_t max_bytes, WorkingMemory& memory);

}  // namespace holdall::detail
