// Internal: joining a job.
#pragma once

#include "holdall/base/rank.h"
#include "holdall/distributed/process_group.h"
#include "holdall/distributed/transport.h"

namespace holdall::detail {

/// This process's place, if a launcher started it as a rank.
std::optional<ProcessRank> launched_rank();

/// The options, completed from the launcher's variables.
distributed::BackendRequest request_for(const distributed::GroupOptions& options);

/// For a back end that is not in the registry, and goes by `options.backend`.
distributed::ProcessGroup init_process_group(const distributed::GroupOptions& options,
                                             const distributed::BackendFactory& factory,
                                             bool survives_losses = false);

}  // namespace holdall::detail
