// Internal: how a group's operations start. This class serves arrays on the host, and NCCL's adds those on
// GPUs.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "holdall/distributed/collectives/collective.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// A send or a receive.
struct PeerMessage {
  bool is_send = false;
  distributed::ArrayView array;
  /// Within the group. A receive without one takes any rank's message.
  std::optional<int> peer;
  int tag = 0;
};

class Backend {
 public:
  explicit Backend(std::string name) : name_(std::move(name)) {}
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  const std::string& name() const { return name_; }

  /// A collective of the group that it was made for, before any other.
  virtual void connect(const distributed::ProcessGroup&) {}
  /// After the job has failed, or this rank has left it.
  virtual void close() {}

  /// Throws ValueError for whatever would keep it from starting.
  virtual void check_message(const GroupState& group, const PeerMessage& message) const;
  /// They are checked already, and advance together. Returns a handle for each.
  virtual std::vector<distributed::Work> start_messages(GroupState& group,
                                                        std::span<const PeerMessage> messages);
  virtual distributed::Work start_collective(GroupState& group, Collective call);

 protected:
  /// The checks that hold on any device.
  static void check_arguments(const GroupState& group, const PeerMessage& message);

 private:
  void check_is_on_host(const distributed::ArrayView& array) const;

  std::string name_;
};

/// Such as `P2POp(isend pg=0, group_src=0, group_dst=1, shape=[2, 3], dtype=float32, tag=7)`.
std::string describe_p2p(const PeerMessage& message, const std::string& group, int own_rank);

void check_writable(const distributed::ArrayView& array, std::string_view role);

}  // namespace holdall::detail
