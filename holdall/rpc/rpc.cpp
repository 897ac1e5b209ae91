#include "holdall/rpc/rpc.h"

#include <mutex>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::rpc {
namespace {

struct ProcessWorker {
  std::mutex mutex;
  /// It stays after its shutdown, so that another one is harmless.
  std::optional<Worker> worker;
  bool is_joining = false;
};

ProcessWorker& process_worker() {
  static ProcessWorker instance;
  return instance;
}

}  // namespace

void init_rpc(const std::string& name, BackendType backend, const std::optional<std::string>& init_method,
              int rank, std::optional<int> world_size, const std::optional<AgentOptions>& rpc_agent_options) {
  AgentOptions options =
      rpc_agent_options ? *rpc_agent_options : backend_registry::construct_rpc_backend_options(backend);
  if (init_method && options.init_method != "env://" && options.init_method != *init_method)
    detail::fail("init_method is {}, and {} in the options", detail::quote(*init_method),
                 detail::quote(options.init_method));
  options.init_method = init_method.value_or(options.init_method);
  ProcessWorker& process = process_worker();
  std::unique_lock lock(process.mutex);
  if (process.is_joining || (process.worker && detail::WorkerState::of(*process.worker).is_running()))
    throw Error("RPC is already initialised; call shutdown first");
  process.is_joining = true;
  lock.unlock();
  // Calls may come at once, and their functions may use the process's worker.
  const auto publish = [&](std::optional<Worker> worker) {
    const std::scoped_lock guard(process.mutex);
    process.worker.swap(worker);
    process.is_joining = false;
  };
  try {
    const Worker worker = detail::WorkerState::join(name, backend, rank, world_size, options, {});
    publish(worker);
    detail::WorkerState::of(worker).start();
  } catch (...) {
    publish({});
    throw;
  }
}

Worker current_worker() {
  ProcessWorker& process = process_worker();
  const std::scoped_lock lock(process.mutex);
  if (!process.worker) throw Error("RPC is not initialised; call init_rpc first");
  return *process.worker;
}

Value rpc_sync(const Callee& to, const std::string& function, List args, Dict kwargs, double timeout) {
  return current_worker().rpc_sync(to, function, std::move(args), std::move(kwargs), timeout);
}

Future rpc_async(const Callee& to, const std::string& function, List args, Dict kwargs, double timeout) {
  return current_worker().rpc_async(to, function, std::move(args), std::move(kwargs), timeout);
}

RRef remote(const Callee& to, const std::string& function, List args, Dict kwargs, double timeout) {
  return current_worker().remote(to, function, std::move(args), std::move(kwargs), timeout);
}

WorkerInfo get_worker_info(const std::optional<Callee>& worker) {
  return current_worker().get_worker_info(worker);
}

void shutdown(bool graceful, double timeout) { current_worker().shutdown(graceful, timeout); }

}  // namespace holdall::rpc
