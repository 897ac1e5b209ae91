// Internal: BackendType.PROCESS_GROUP.
#pragma once

#include "holdall/rpc/agent.h"

namespace holdall::detail {

/// `store` must be the one that Holdall gave to `init_backend`.
std::unique_ptr<rpc::Agent> make_group_agent(rpc::Store& store);

}  // namespace holdall::detail
