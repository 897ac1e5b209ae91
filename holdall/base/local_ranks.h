// Internal: the ranks that share this machine.
#pragma once

#include <optional>

namespace holdall::detail {

/// Unset if the launcher does not tell. Throws as `rank_from_environment` does.
std::optional<int> local_world_size();
std::optional<int> known_local_rank();

/// Whether srun started this process, or a script that runs it. A batch script and a shell in an allocation
/// have a rank and a size too, but nothing starts their other ranks.
bool is_slurm_task();
/// Whether each task of a step is one rank, also where a script has copied their numbers to other variables.
bool are_ranks_slurm_tasks();

}  // namespace holdall::detail
