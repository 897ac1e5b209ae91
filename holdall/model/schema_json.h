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
/// It leaves out the profile.
Json to_json(const TrainReport& report);
Json to_json(const TrainProfile& profile);

Schema schema_from_json(const Json& json);
/// With the profile, if there is one under "profile".
TrainReport report_from_json(const Json& json);

}  // namespace holdall::detail
