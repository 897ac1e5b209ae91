#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "holdall/rpc/backend_registry.h"
#include "holdall/rpc/functions.h"
#include "holdall/rpc/remote_failure.h"

namespace holdall::detail {
class WorkerState;
}

namespace holdall::rpc {

/// A worker's name, rank or WorkerInfo.
using Callee = std::variant<std::string, int, WorkerInfo>;

/// One member of a job. A process may have several, where `init_rpc` gives it one. Copies stand for the same
/// worker, which shuts down abruptly when the last one goes. Any thread may use it.
///
/// Timeouts are in seconds: -1 means `rpc_timeout`, and 0 means none. A call that fails throws TimeoutError,
/// PeerError if the callee is lost, or the function's own exception as a RemoteFailure. None is ever retried.
class Worker {
 public:
  /// Returns once all workers have come. What is not given of the rank and the world size is the launcher's.
  /// Names have 1 to 127 letters, digits, "-", "_" and ":".
  explicit Worker(const std::string& name, BackendType backend = BackendType::PROCESS_GROUP, int rank = -1,
                  std::optional<int> world_size = {}, const AgentOptions& options = {},
                  const Functions& functions = {});

  /// Its own: at first a copy of those it was given. They come before those of `rpc::expose`.
  const Functions& functions() const;

  Value rpc_sync(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
                 double timeout = -1) const;
  Future rpc_async(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
                   double timeout = -1) const;
  /// The result stays on the callee.
  RRef remote(const Callee& to, const std::string& function, List args = {}, Dict kwargs = {},
              double timeout = -1) const;
  /// A reference to a value that this worker owns.
  RRef make_rref(Value value) const;

  /// Its own by default. Throws Error for an unknown one.
  const WorkerInfo& get_worker_info(const std::optional<Callee>& worker = {}) const;
  /// All, by rank, lost or not.
  const std::vector<WorkerInfo>& workers() const;
  /// How many values it keeps for RRefs.
  std::size_t owned_values() const;

  /// A graceful shutdown goes on serving until all workers have called it and no call is left. It throws
  /// PeerError if workers were lost, and TimeoutError after `timeout`, which by default is 30 minutes
  /// without a call. Either way this worker has shut down, and to call it again does nothing.
  void shutdown(bool graceful = true, double timeout = -1) const;

 private:
  friend class detail::WorkerState;
  explicit Worker(std::shared_ptr<detail::WorkerState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::WorkerState> state_;
};

/// In an exposed function: the seconds until its caller gives up, if it ever does. Calls that the function
/// makes with the default timeout end no later.
std::optional<double> time_left();

}  // namespace holdall::rpc
