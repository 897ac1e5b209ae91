#include "holdall/rpc/worker.h"

#include "holdall/base/text.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::rpc {

std::string WorkerInfo::to_string() const {
  return "WorkerInfo(id=" + std::to_string(id) + ", name=" + name + ')';
}

Worker::Worker(const std::string& name, BackendType backend, int rank, std::optional<int> world_size,
               const AgentOptions& options, const Functions& functions)
    : Worker(detail::WorkerState::join(name, backend, rank, world_size, options, functions)) {
  state_->start();
}

const Functions& Worker::functions() const { return state_->functions(); }

Value Worker::rpc_sync(const Callee& to, const std::string& function, List args, Dict kwargs,
                       double timeout) const {
  // If too many wait already, the call must not start.
  const detail::ThreadPool::Waiting waiting;
  const Future future = rpc_async(to, function, std::move(args), std::move(kwargs), timeout);
  future.wait();
  return std::move(detail::FutureState::of(future).value);
}

Future Worker::rpc_async(const Callee& to, const std::string& function, List args, Dict kwargs,
                         double timeout) const {
  detail::Envelope envelope{.kind = detail::MessageKind::call,
                            .fields = {function},
                            .args = std::move(args),
                            .kwargs = std::move(kwargs)};
  const int peer = state_->rank_of(to);
  Future future = state_->request(peer, envelope, timeout);
  detail::FutureState::of(future).call =
      "the call of " + detail::quote(function) + " on " + workers()[peer].name;
  return future;
}

RRef Worker::remote(const Callee& to, const std::string& function, List args, Dict kwargs,
                    double timeout) const {
  return state_->create(state_->rank_of(to),
                        {.kind = detail::MessageKind::create,
                         .fields = {function},
                         .args = std::move(args),
                         .kwargs = std::move(kwargs)},
                        timeout);
}

RRef Worker::make_rref(Value value) const { return state_->own(std::move(value)); }

const WorkerInfo& Worker::get_worker_info(const std::optional<Callee>& worker) const {
  return workers()[state_->rank_of(worker.value_or(state_->rank()))];
}

const std::vector<WorkerInfo>& Worker::workers() const { return state_->workers(); }

std::size_t Worker::owned_values() const { return state_->owned_values(); }

void Worker::shutdown(bool graceful, double timeout) const { state_->shutdown(graceful, timeout); }

}  // namespace holdall::rpc
