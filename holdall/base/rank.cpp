#include "holdall/base/rank.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/number_in.h"
#include "holdall/base/text.h"

namespace holdall {
namespace {

struct Launcher {
  const char* name;
  const char* rank;
  const char* local_rank;
  /// The first of these that is set counts.
  std::array<const char*, 2> world_size;
  const char* local_world_size = nullptr;
};

// Launchers nest, so the one that is likeliest to be inside another comes first.
constexpr std::array<Launcher, 5> kLaunchers = {{
    {"torchrun", "RANK", "LOCAL_RANK", {"WORLD_SIZE"}, "LOCAL_WORLD_SIZE"},
    {"openmpi",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     {"OMPI_COMM_WORLD_SIZE"},
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"mpich", "PMI_RANK", "MPI_LOCALRANKID", {"PMI_SIZE"}, "MPI_LOCALNRANKS"},
    {"pals", "PALS_RANKID", "PALS_LOCAL_RANKID", {"PMI_SIZE"}, "PALS_LOCAL_SIZE"},
    {"slurm", "SLURM_PROCID", "SLURM_LOCALID", {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}},
}};

std::optional<int> read_number(const char* variable) {
  const char* value = variable == nullptr ? nullptr : std::getenv(variable);
  const std::string_view text = detail::trim(value == nullptr ? "" : value);
  if (text.empty()) return {};
  // PyTorch's scripts set its two variables to -1 for a run that is not distributed.
  if (text == "-1" && (variable == kLaunchers.front().rank || variable == kLaunchers.front().local_rank))
    return {};
  const std::optional<int> number = detail::number_in<int>(text);
  if (!number || *number < 0) {
    detail::fail("the environment variable {} must be a whole number from 0 on, not {}", variable,
                 detail::quote(text));
  }
  return number;
}

ProcessRank read_launcher(const Launcher& launcher, int rank) {
  ProcessRank result{launcher.name, rank, read_number(launcher.local_rank).value_or(0), std::nullopt};
  for (const char* variable : launcher.world_size) {
    result.world_size = read_number(variable);
    if (!result.world_size) continue;
    if (rank >= *result.world_size)
      detail::fail("{} is {}, but {} is only {}", launcher.rank, rank, variable, *result.world_size);
    break;
  }
  return result;
}

}  // namespace

ProcessRank rank_from_environment() {
  std::optional<ProcessRank> without_local_rank;
  for (const Launcher& launcher : kLaunchers) {
    const std::optional<int> rank = read_number(launcher.rank);
    if (!rank) continue;
    const bool is_complete = read_number(launcher.local_rank).has_value();
    if (!without_local_rank) {
      without_local_rank = read_launcher(launcher, *rank);
      if (is_complete) break;
    } else if (is_complete && without_local_rank->rank == *rank) {
      // PALS and srun also set PMI_RANK, and a script under srun may set RANK. Both then describe one job.
      ProcessRank outer = read_launcher(launcher, *rank);
      const std::optional<int> size = without_local_rank->world_size;
      if ((!size || size == outer.world_size) && (outer.launcher != "slurm" || detail::is_slurm_task()))
        return outer;
    }
  }
  if (without_local_rank) return *without_local_rank;
  return {.local_rank = read_number(kLaunchers.front().local_rank).value_or(0)};
}

bool detail::is_slurm_task() {
  if (std::getenv("SLURM_STEP_NUM_TASKS") == nullptr) return false;
  if (std::getenv("SLURM_PTY_PORT") == nullptr) return true;
  // Under `srun --pty`, the task leads the terminal's session. A command that was typed into it has its own
  // group.
  const int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return terminal < 0 || getpgrp() == getsid(0);
}

std::optional<int> detail::known_local_rank() {
  const ProcessRank own = rank_from_environment();
  for (const Launcher& launcher : kLaunchers) {
    if (own.launcher.empty() || own.launcher == launcher.name) return read_number(launcher.local_rank);
  }
  return {};
}

std::optional<int> detail::local_world_size() {
  const ProcessRank own = rank_from_environment();
  for (const Launcher& launcher : kLaunchers) {
    if (std::string_view(own.launcher) == launcher.name) return read_number(launcher.local_world_size);
  }
  return {};
}

}  // namespace holdall
