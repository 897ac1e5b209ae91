// Internal: what the copies of a Future share.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "holdall/base/fork.h"
#include "holdall/rpc/future.h"
#include "holdall/rpc/thread_pool.h"

namespace holdall::detail {

struct FutureState {
  using Callback = std::function<void(const rpc::Future&)>;

  /// Logs an error that nobody has asked for, if the future stands for a call.
  ~FutureState();

  static FutureState& of(const rpc::Future& future) { return *future.state_; }
  /// False, and no change, if it is done already.
  static bool settle(const rpc::Future& future, rpc::Value value, std::exception_ptr error = {});

  std::mutex mutex;
  /// 1 once the value or the error may be read.
  std::atomic<std::uint32_t> is_done = 0;
  std::atomic<bool> is_awaited = false;
  rpc::Value value;
  std::exception_ptr error;
  std::atomic<bool> was_read = false;
  /// Such as `the call of "update" on server0`, or empty.
  std::string call;
  std::vector<Callback> callbacks;
  /// Runs the callbacks, if set.
  std::shared_ptr<ThreadPool> pool;
  const int born_at_depth = fork_depth();
};

}  // namespace holdall::detail
