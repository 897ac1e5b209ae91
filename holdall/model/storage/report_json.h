// Internal: a run's report as JSON.
#pragma once

#include "holdall/model/report.h"
#include "holdall/model/storage/json.h"

namespace holdall::detail {

Json to_json(const Metrics& metrics);
Json to_json(const EpochReport& epoch);
/// It leaves out the profile.
Json to_json(const TrainReport& report);
Json to_json(const TrainProfile& profile);

/// With the profile, if there is one under "profile".
TrainReport report_from_json(const Json& json);

}  // namespace holdall::detail
