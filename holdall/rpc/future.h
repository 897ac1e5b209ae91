#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "holdall/rpc/value.h"

namespace holdall::detail {
struct FutureState;
}

namespace holdall::rpc {

/// A value or an exception that is still to come. Copies stand for the same one.
class Future {
 public:
  Future();
  static Future completed(Value value);

  /// Returns the value, or throws the exception. A call's future ends by that call's timeout.
  const Value& wait() const;
  /// False if it is not done by then.
  bool wait_for(double seconds) const;
  bool done() const;
  /// As `wait`, but it throws Error if it is not done.
  const Value& value() const;

  /// The callback runs at once if it is done. Otherwise a call's future runs it on a worker thread, and any
  /// other on the thread that completes it. An exception from it is logged.
  void add_done_callback(std::function<void(const Future&)> callback) const;
  /// The future of the callback's result.
  Future then(std::function<Value(const Future&)> callback) const;

  /// These throw Error if it is done already.
  void set_result(Value value) const;
  void set_exception(std::exception_ptr error) const;

 private:
  friend struct detail::FutureState;
  std::shared_ptr<detail::FutureState> state_;
};

}  // namespace holdall::rpc
