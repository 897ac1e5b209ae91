#pragma once

#include <memory>
#include <string>

namespace holdall::detail {
struct Fork;
}

namespace holdall::rpc {

class Future;
class Value;

struct WorkerInfo {
  std::string name;
  /// Its rank.
  int id = 0;

  /// Such as `WorkerInfo(id=0, name=w0)`.
  std::string to_string() const;
  bool operator==(const WorkerInfo&) const = default;
};

/// A reference to a value that one worker owns. It can be an argument or a result, and the value lives while
/// any worker holds one. Timeouts are as in `rpc_sync`.
class RRef {
 public:
  /// Waits for the value, and returns a copy, or throws what the call that was to make it threw.
  Value to_here(double timeout = -1) const;
  Future to_here_async(double timeout = -1) const;
  /// On the owner, the value itself.
  Value local_value() const;

  const WorkerInfo& owner() const;
  const std::string& owner_name() const { return owner().name; }
  bool is_owner() const;
  /// False while this worker has not heard that the owner ran its `remote` call.
  bool confirmed_by_owner() const;
  std::string to_string() const;

 private:
  friend struct detail::Fork;
  explicit RRef(std::shared_ptr<const detail::Fork> fork) : fork_(std::move(fork)) {}

  std::shared_ptr<const detail::Fork> fork_;
};

}  // namespace holdall::rpc
