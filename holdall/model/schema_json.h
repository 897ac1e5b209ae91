// Internal: schemas and reports as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "holdall/data/schema.h"
#include "holdall/model/report.h"

namespace holdall::detail {

using Json = nlohmann::ordered_json;

Json to_json(const Schema& schema);
Json to_json(const Metrics& metrics);
Json to_json(const EpochReport& epoch);
Json to_json(const TrainReport& report);

Schema schema_from_json(const Json& json);
TrainReport report_from_json(const Json& json);

}  // namespace holdall::detail
