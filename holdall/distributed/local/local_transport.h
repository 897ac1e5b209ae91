// Internal: the back end whose ranks are threads of this process.
#pragma once

#include "holdall/distributed/transport.h"

namespace holdall::detail {

/// Threads that give the same init method join one job. Null for a rank that is alone.
std::unique_ptr<distributed::Transport> connect_threads(const distributed::BackendRequest& request);

}  // namespace holdall::detail
