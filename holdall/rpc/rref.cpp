#include "holdall/rpc/rref.h"

#include "holdall/base/fail.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::rpc {

Value RRef::to_here(double timeout) const { return to_here_async(timeout).wait(); }

Future RRef::to_here_async(double timeout) const {
  detail::Envelope envelope{.kind = detail::MessageKind::fetch, .fields = {fork_->name.value}};
  const std::optional<Future>& creation = fork_->creation;
  if (creation && creation->done() && detail::FutureState::of(*creation).error) return *creation;
  Future fetch = fork_->worker->request(owner().id, envelope, timeout);
  if (creation) {
    creation->add_done_callback([fetch](const Future& created) {
      if (const std::exception_ptr& error = detail::FutureState::of(created).error)
        detail::FutureState::settle(fetch, {}, error);
    });
  }
  return fetch;
}

Value RRef::local_value() const {
  if (!is_owner())
    detail::fail<Error>("local_value works only on the owner, which is {}; use to_here", owner_name());
  return fork_->worker->wait_for_own(fork_->name.value);
}

const WorkerInfo& RRef::owner() const { return fork_->worker->workers()[fork_->name.owner]; }

bool RRef::is_owner() const { return owner().id == fork_->worker->rank(); }

bool RRef::confirmed_by_owner() const {
  const std::optional<Future>& creation = fork_->creation;
  return !creation || (creation->done() && !detail::FutureState::of(*creation).error);
}

std::string RRef::to_string() const {
  const std::uint64_t id = fork_->name.value;
  return fmt::format("RRef(owner={}, id={}.{})", owner_name(), id >> detail::kCounterBits,
                     id % (std::uint64_t{1} << detail::kCounterBits));
}

}  // namespace holdall::rpc
