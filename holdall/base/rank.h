#pragma once

#include <optional>
#include <string>

namespace holdall {

/// This process's place in a job.
struct ProcessRank {
  /// "torchrun", "openmpi", "mpich", "pals" or "slurm". Empty if none started this process.
  std::string launcher;
  int rank = 0;
  /// Among the ranks on this machine.
  int local_rank = 0;
  /// Unset if the launcher does not tell.
  std::optional<int> world_size = 1;
};

/// Reads the variables of the innermost launcher. Throws ValueError, naming the variable, for a bad value.
ProcessRank rank_from_environment();

}  // namespace holdall
