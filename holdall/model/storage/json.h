// Internal: JSON that keeps the order of its keys.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace holdall::detail {

using Json = nlohmann::ordered_json;

}  // namespace holdall::detail
