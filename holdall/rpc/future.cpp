#include <deque>
#include <utility>

#include "holdall/base/error.h"
#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/rpc/call_deadline.h"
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

// Futures that are done, with the callbacks that this thread has yet to run.
using Due = std::deque<std::pair<rpc::Future, std::vector<FutureState::Callback>>>;
thread_local Due* due_here = nullptr;

void run_due(Due due) {
  // They may belong to other calls than the one that this thread serves.
  const detail::CallDeadline none(detail::CallDeadline::kNone);
  Due* const outer = std::exchange(due_here, &due);
  for (; !due.empty(); due.pop_front()) {
    for (const FutureState::Callback& callback : due.front().second)
      run_callback(callback, due.front().first);
  }
  due_here = outer;
}

// A link of a chain leaves the next one to the loop that runs it, so that no chain nests as deep as it is
// long.
bool settle_future(const rpc::Future& future, rpc::Value value, std::exception_ptr error, bool is_link) {
  FutureState& state = FutureState::of(future);
  std::vector<FutureState::Callback> due;
  {
    const std::scoped_lock lock(state.mutex);
    if (state.is_done != 0) return false;
    state.value = std::move(value);
    state.error = std::move(error);
    state.is_done = 1;
    due.swap(state.callbacks);
  }
  if (state.is_awaited) detail::wake_sleepers(state.is_done);
  if (due.empty()) return true;
  if (is_link && !state.pool && due_here != nullptr) {
    due_here->emplace_back(future, std::move(due));
    return true;
  }
  std::function<void()> run_all = [due = std::move(due), future] { run_due({{future, due}}); };
  if (!state.pool || !state.pool->post(run_all)) run_all();
  return true;
}

}  // namespace

FutureState::~FutureState() {
  if (!error || was_read || call.empty() || born_at_depth != fork_depth()) return;
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& lost) {
    log(LogLevel::warning, call + " failed, and nothing waited for it: " + lost.what());
  } catch (...) {
    log(LogLevel::warning, call + " failed, and nothing waited for it");
  }
}

bool FutureState::settle(const rpc::Future& future, rpc::Value value, std::exception_ptr error) {
  return settle_future(future, std::move(value), std::move(error), false);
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
  state_->was_read = true;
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
  next.state_->pool = state_->pool;
  next.state_->call = state_->call;
  add_done_callback([next, callback = std::move(callback)](const Future& self) {
    Value result;
    std::exception_ptr thrown;
    try {
      result = callback(self);
    } catch (const std::exception&) {
      thrown = std::current_exception();
    }
    settle_future(next, std::move(result), thrown, true);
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
