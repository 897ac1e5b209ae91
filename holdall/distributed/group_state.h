// Internal: what the copies of a ProcessGroup share.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/distributed/messages/progress_engine.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

class GpuCourier;

/// This rank's membership of a job, which ends with the last of its groups.
struct Membership {
  Membership(std::shared_ptr<Engine> its_engine, std::string its_backend);
  ~Membership();
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  std::shared_ptr<Engine> engine;
  std::string backend;
  /// How many exceptions were in flight when it began.
  int exceptions;
  /// Only the nccl back end has one.
  std::unique_ptr<GpuCourier> courier;
};

struct GroupState {
  static GroupState& of(const distributed::ProcessGroup& group) { return *group.state_; }
  /// The group of all of the engine's ranks.
  static distributed::ProcessGroup world(std::shared_ptr<Engine> engine, std::string backend);

  /// A group of some of these ranks. All of these make the same groups in the same order.
  std::optional<distributed::ProcessGroup> derive(std::vector<int> global_ranks, std::string its_name,
                                                  std::chrono::nanoseconds its_limit);
  /// Gives the operation this group's context, and a collective its tags.
  distributed::Work start(OperationPointer operation);
  /// Takes the place of a collective that this rank cannot start. The others then fail in theirs, instead of
  /// pairing it with this rank's next.
  void refuse(std::string_view reason);
  /// Runs a collective's own checks, and refuses it if they fail.
  template <class Body>
  auto checked(const Body& body) {
    try {
      return body();
    } catch (const ValueError& error) {
      refuse(error.what());
      throw;
    }
  }
  /// Throws ValueError for a rank outside the group. `role` names the argument.
  int checked_global(int group_rank, std::string_view role) const;
  /// Throws ValueError if this back end moves nothing on GPUs.
  GpuCourier& courier() const;

  std::shared_ptr<Membership> membership;
  std::shared_ptr<const std::vector<int>> members;
  int rank = 0;
  std::string name;
  std::uint64_t context = 0;
  std::chrono::nanoseconds limit{};
  std::atomic<std::int64_t> collectives = 0;
  std::atomic<std::uint64_t> derived = 0;
  std::atomic<int> named = 0;
};

void check_writable(const distributed::ArrayView& array, std::string_view role);

/// Such as `P2POp(isend pg=0, group_src=0, group_dst=1, shape=[2, 3], dtype=float32, tag=7)`.
std::string describe_p2p(bool is_send, const std::string& group, int own_rank, std::optional<int> peer,
                         const distributed::ArrayView& array, int tag);

}  // namespace holdall::detail
