// Remote procedure calls, with one worker for the process. `Worker` describes these functions; see also
// docs/rpc.md. All but the first two throw Error before `init_rpc`, and all but `shutdown` after that.
#pragma once

#include "holdall/rpc/worker.h"

namespace holdall::rpc {

/// Lets other workers call `function`; see `Functions::expose`.
template <class F>
void expose(const std::string& name, F function) {
  Functions::global().expose(name, std::move(function));
}

/// `init_method`, if given, takes the place of the one in the options.
void init_rpc(const std::string& name, BackendType backend = BackendType::PROCESS_GROUP,
              const std::optional<std::string>& init_method = {}, int rank = -1,
              std::optional<int> world_size = {}, const std::optional<AgentOptions>& rpc_agent_options = {});
Worker current_worker();

Value rpc_sync(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
               double timeout = -1);
Future rpc_async(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
                 double timeout = -1);
RRef remote(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
            double timeout = -1);
WorkerInfo get_worker_info(const std::optional<Callee>& worker = {});
void shutdown(bool graceful = true, double timeout = -1);

}  // namespace holdall::rpc
