// Internal: a schema as JSON.
#pragma once

#include "holdall/data/schema.h"
#include "holdall/model/storage/json.h"

namespace holdall::detail {

Json to_json(const Schema& schema);
Schema schema_from_json(const Json& json);

}  // namespace holdall::detail
