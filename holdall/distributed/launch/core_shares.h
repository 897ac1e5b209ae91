// Internal: sharing a machine's cores among ranks.
#pragma once

#include <sched.h>

#include <vector>

namespace holdall::detail {

/// An equal run of this process's CPUs for each rank, with the threads of a core and the cores of a socket
/// together. Empty if they do not divide evenly.
std::vector<cpu_set_t> core_shares(int ranks);

}  // namespace holdall::detail
