#include "holdall/base/rank.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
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

// srun lists the tasks of each node in turn, such as "4(x2),3" for three nodes.
std::optional<int> slurm_tasks_on_this_node() {
  const char* list = std::getenv("SLURM_STEP_TASKS_PER_NODE");
  int node = read_number("SLURM_NODEID").value_or(0);
  for (std::string_view rest = list == nullptr ? "" : list; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    const std::size_t times = item.find("(x");
    node -= times == std::string_view::npos
                ? 1
                : detail::number_in<int>(item.substr(times + 2, item.size() - times - 3)).value_or(1);
    if (node < 0) return detail::number_in<int>(item.substr(0, times));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
  }
  return {};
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
    if (std::string_view(own.launcher) != launcher.name) continue;
    if (const std::optional<int> size = read_number(launcher.local_world_size)) return size;
  }
  return are_ranks_slurm_tasks() ? slurm_tasks_on_this_node() : std::nullopt;
}

bool detail::are_ranks_slurm_tasks() {
  const ProcessRank own = rank_from_environment();
  return is_slurm_task() && read_number("SLURM_PROCID") == own.rank &&
         read_number("SLURM_STEP_NUM_TASKS") == own.world_size;
}

}  // namespace holdall
