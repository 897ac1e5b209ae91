// Internal: which threads help with a parallel loop.
#pragma once

#include <cstdint>

#include "holdall/base/worker_pool.h"

namespace holdall::detail {

/// Calls `work.run(0)`, and meanwhile `work.run(worker)` for some or all workers in [1, threads), of which no
/// more than `tasks` in all can be of use. `is_hosted` says that the caller runs OpenMP's threads too.
///
/// OpenMP's threads are the quickest on free cores, and a host such as PyTorch has them running already. But
/// they spin for milliseconds, and a loop waits for each of them to get a core. So while other work wants
/// the cores, `run_on_worker_pool` takes their place.
void run_on_team(SharedWork& work, int threads, std::int64_t tasks, bool is_hosted);

/// Whether the environment says how OpenMP's threads are to wait, where they run or how many may exist.
/// No others take their place then.
bool has_openmp_settings();

}  // namespace holdall::detail
