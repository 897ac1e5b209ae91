// Internal: `holdall train` as a job of trainers and parameter servers.
#pragma once

#include <optional>

#include "holdall/model/program_settings.h"
#include "holdall/model/train.h"
#include "holdall/model/training_run.h"

namespace holdall::detail {

struct ServerJob {
  RunRequest request;
  ProgramSettings settings;
};

/// Throws ValueError if the job has too few ranks.
int own_rank(const ServerJob& job);

/// Plays this rank's part. One trainer gets the report, and its handler the epochs.
std::optional<TrainReport> run_server_job(const ServerJob& job);

}  // namespace holdall::detail
