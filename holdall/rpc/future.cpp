#include "holdall/base/error.h"
#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/rpc/future_state.h"

namespace holdall {
namespace {

using detail::FutureState;

void run_callback(const FutureState::Callback& callback, const rpc::Future& future) {
  try {
    callback(future);
  } catch (const std::exception& error) {
    log(LogLevel::warning, std::string("a future's callback failed: ") + error.what());
  }
}

}  // namespace

bool FutureState::settle(const rpc::Future& future, rpc::Value value, std::exception_ptr error) {
  FutureState& state = of(future);
  std::vector<Callback> due;
  {
    const std::scoped_lock lock(state.mutex);
    if (state.is_done != 0) return false;
    state.value = std::move(value);
    state.error = std::move(error);
    state.is_done = 1;
    due.swap(state.callbacks);
  }
  if (state.is_awaited) wake_sleepers(state.is_done);
  if (due.empty()) return true;
  std::function<void()> run_all = [due = std::move(due), future] {
    for (const Callback& callback : due) run_callback(callback, future);
  };
  if (!state.pool || !state.pool->post(run_all)) run_all();
  return true;
}

void FutureState::settle_by(const rpc::Future& future, const std::function<rpc::Value()>& body) {
  rpc::Value result;
  std::exception_ptr thrown;
  try {
    result = body();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  settle(future, std::move(result), thrown);
}

namespace rpc {

Future::Future() : state_(std::make_shared<FutureState>()) {}

Future Future::completed(Value value) {
  Future future;
  future.set_result(std::move(value));
  return future;
}

bool Future::done() const { return state_->is_done != 0; }

bool Future::wait_for(double seconds) const {
  if (done()) return true;
  if (state_->pool && state_->born_at_depth != detail::fork_depth())
    throw Error("a forked process cannot wait for its parent's call");
  const detail::ThreadPool::Waiting waiting;
  state_->is_awaited = true;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const double left =
        seconds - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (!(left > 0)) return false;
    detail::sleep_while(state_->is_done, 0, detail::to_nanoseconds(std::min(left, 3600.0)));
  }
  return true;
}

const Value& Future::wait() const {
  wait_for(std::numeric_limits<double>::infinity());
  return value();
}

const Value& Future::value() const {
  if (!done()) throw Error("the future has no value yet; wait for it");
  if (state_->error) std::rethrow_exception(state_->error);
  return state_->value;
}

void Future::add_done_callback(std::function<void(const Future&)> callback) const {
  {
    const std::scoped_lock lock(state_->mutex);
    if (!done()) return state_->callbacks.push_back(std::move(callback));
  }
  run_callback(callback, *this);
}

Future Future::then(std::function<Value(const Future&)> callback) const {
  Future next;
  // A long chain would otherwise nest as deep as it is long.
  next.state_->pool = state_->pool;
  add_done_callback([next, callback = std::move(callback)](const Future& self) {
    FutureState::settle_by(next, [&] { return callback(self); });
  });
  return next;
}

void Future::set_result(Value value) const {
  if (!FutureState::settle(*this, std::move(value))) throw Error("the future is done already");
}

void Future::set_exception(std::exception_ptr error) const {
  if (!error) throw ValueError("set_exception needs an exception");
  if (!FutureState::settle(*this, {}, std::move(error))) throw Error("the future is done already");
}

}  // namespace rpc
}  // namespace holdall
