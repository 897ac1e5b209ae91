// Internal: what the copies of a ProcessGroup share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/distributed/backend.h"
#include "holdall/distributed/collectives/agreement.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {

/// This rank's membership of a job, which ends with the last of its groups.
class Membership {
 public:
  Membership(std::shared_ptr<ProgressEngine> its_progress, std::string its_transport);
  ~Membership();
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  /// It lasts as long as this object.
  Backend* add(std::unique_ptr<Backend> backend);
  /// Leaves the job.
  void close();

  const std::shared_ptr<ProgressEngine> progress;
  /// The name of the back end that moves the arrays on the host.
  const std::string transport;

 private:
  /// How many exceptions were in flight when it began.
  int exceptions_ = std::uncaught_exceptions();
  int fork_depth_ = fork_depth();
  std::mutex mutex_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

/// A collective on its way to the group's worker. Its functions must not own the group, whose end waits for
/// them.
struct CollectiveTask {
  using Step = std::function<void(HostCollectives&, const Agreement& sums)>;

  /// With all that a user's call needs but `run`.
  static CollectiveTask agreeing_on(const std::shared_ptr<const Collective>& call, int rank);

  std::string signature;
  Agreement own;
  /// Both may be empty. They are as a BlockingTask's `agree` and `run`, and follow the agreement.
  Step prepare;
  Step run;
  /// Owns the buffers until it is done.
  std::shared_ptr<const void> keep;
  /// In place of the group's time limit.
  std::optional<std::chrono::nanoseconds> limit;
  /// Otherwise a group of one rank runs it at once.
  bool needs_worker = false;
  bool is_refusal = false;
};

struct GroupState {
  static GroupState& of(const distributed::ProcessGroup& group) { return *group.state_; }
  /// The group of all of the job's ranks.
  static distributed::ProcessGroup world(const std::shared_ptr<ProgressEngine>& progress,
                                         std::unique_ptr<Backend> backend, std::string transport);

  /// A collective, which makes a group of some of these ranks. It has this one's back end.
  std::optional<distributed::ProcessGroup> derive(std::string signature, std::vector<int> global_ranks,
                                                  std::optional<std::chrono::nanoseconds> wait_limit = {});
  /// Gives the operation this group's context.
  distributed::Work start(OperationPointer operation) const;
  /// For an operation that has started.
  distributed::Work work_for(OperationPointer operation) const;
  distributed::Work start_collective(CollectiveTask task);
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

  std::shared_ptr<Membership> membership;
  /// The membership owns it.
  Backend* backend = nullptr;
  std::shared_ptr<const std::vector<int>> members;
  std::shared_ptr<HostCollectives> host;
  int rank = 0;
  std::string name;
  std::uint64_t context = 0;
  std::chrono::nanoseconds limit{};
  /// How many have started.
  std::atomic<std::int64_t> collectives = 0;
  std::atomic<int> named_groups = 0;
};

}  // namespace holdall::detail
