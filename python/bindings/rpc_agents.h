// RPC back ends that are written in Python, or that such a one builds on.
#pragma once

#include "holdall/rpc/worker_state.h"
#include "python/bindings/bindings.h"

namespace holdall::python {

void bind_rpc_agents(nb::module_& module);

/// `connect(store)` returns an agent. The factory takes the GIL itself.
detail::WorkerState::AgentFactory python_agent_factory(nb::handle connect);

}  // namespace holdall::python
