// Process groups. See docs/distributed.md.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/distributed/array.h"
#include "holdall/distributed/options.h"

namespace holdall::detail {
class ProgressEngine;
struct GroupState;
struct Operation;
}  // namespace holdall::detail

namespace holdall::distributed {

/// An operation in progress. It goes on in the background, also if this handle is dropped.
class Work {
 public:
  /// One that is complete.
  Work() = default;

  /// Throws the operation's error. If the group's time limit passes, the whole job fails.
  void wait() const;
  /// Throws TimeoutError if it is not complete by then. It is still pending, and can be waited for again.
  void wait(std::chrono::nanoseconds timeout) const;
  /// Also true once it has failed.
  bool is_completed() const;
  /// For a completed receive, the sender's global rank.
  int source_rank() const;

 private:
  friend struct detail::GroupState;
  std::shared_ptr<detail::ProgressEngine> progress_;
  std::shared_ptr<detail::Operation> operation_;
  std::chrono::nanoseconds limit_{};
};

/// Ranks that communicate. Copies stand for the same group, and the job ends for this rank when its last
/// group goes. Ranks in arguments count within the group, unless they are called global.
///
/// Any thread may send and receive. All ranks must start a group's collectives in the same order, and where
/// their arguments disagree, all get a ValueError and the group stays usable.
class ProcessGroup {
 public:
  /// This process alone.
  ProcessGroup();

  int rank() const;
  int size() const;
  /// "0" for the whole job, then "1" and so on in the order of `new_group` calls.
  const std::string& name() const;
  const std::string& backend() const;
  /// The global rank of each member.
  const std::vector<int>& ranks() const;
  /// These two throw ValueError for a rank outside the group.
  int global_rank(int group_rank) const;
  int group_rank(int global_rank) const;

  /// All ranks of this group call it with the same global ranks, and those among them get the group.
  /// `backend` is this group's if it is empty. It may also be "nccl", or what moves this group's host arrays.
  std::optional<ProcessGroup> new_group(std::vector<int> global_ranks,
                                        std::optional<std::chrono::nanoseconds> timeout = {},
                                        const std::string& backend = {}) const;

  /// Messages with one pair of ranks and one tag arrive in order. Without `source`, any rank will do.
  [[nodiscard]] Work isend(const ArrayView& array, int destination, int tag = 0) const;
  [[nodiscard]] Work irecv(const ArrayView& array, std::optional<int> source = {}, int tag = 0) const;
  void send(const ArrayView& array, int destination, int tag = 0) const;
  /// Returns the sender's global rank.
  int recv(const ArrayView& array, std::optional<int> source = {}, int tag = 0) const;

  [[nodiscard]] Work barrier() const;
  /// A barrier with a time limit of its own. If that passes, the job fails, and the error names who is late.
  void monitored_barrier(std::optional<std::chrono::nanoseconds> timeout = {}) const;
  [[nodiscard]] Work broadcast(const ArrayView& array, int source) const;
  /// All ranks get the same values. The last bits of a sum depend on the back end and the number of ranks.
  [[nodiscard]] Work all_reduce(const ArrayView& array, ReduceOp op = ReduceOp::sum) const;
  /// Only the destination's array changes.
  [[nodiscard]] Work reduce(const ArrayView& array, int destination, ReduceOp op = ReduceOp::sum) const;
  /// For these two, the list has an array of one size for each rank. It is empty except at the root.
  [[nodiscard]] Work gather(std::span<const ArrayView> outputs, const ArrayView& input,
                            int destination) const;
  [[nodiscard]] Work scatter(const ArrayView& output, std::span<const ArrayView> inputs, int source) const;
  /// Lists have one array for each rank. The arrays of a list may differ in size.
  [[nodiscard]] Work all_gather(std::span<const ArrayView> outputs, const ArrayView& input) const;
  [[nodiscard]] Work reduce_scatter(const ArrayView& output, std::span<const ArrayView> inputs,
                                    ReduceOp op = ReduceOp::sum) const;
  [[nodiscard]] Work all_to_all(std::span<const ArrayView> outputs, std::span<const ArrayView> inputs) const;
  /// The same with each list as one array. Split sizes count along the first axis; empty means equal ones.
  [[nodiscard]] Work all_gather_into_tensor(const ArrayView& output, const ArrayView& input) const;
  [[nodiscard]] Work reduce_scatter_tensor(const ArrayView& output, const ArrayView& input,
                                           ReduceOp op = ReduceOp::sum) const;
  [[nodiscard]] Work all_to_all_single(const ArrayView& output, const ArrayView& input,
                                       std::span<const std::int64_t> output_split_sizes = {},
                                       std::span<const std::int64_t> input_split_sizes = {}) const;
  /// One call for several arrays of one dtype. `outputs[r][i]` gets rank r's `inputs[i]`.
  [[nodiscard]] Work all_reduce_coalesced(std::span<const ArrayView> arrays,
                                          ReduceOp op = ReduceOp::sum) const;
  [[nodiscard]] Work all_gather_coalesced(std::span<const std::vector<ArrayView>> outputs,
                                          std::span<const ArrayView> inputs) const;

  /// Fails the whole job: the operations of every rank throw PeerError with this reason.
  void abort(const std::string& reason) const;
  /// Leaves the job, with all of its groups, once this rank's sends and collectives are complete.
  void destroy() const;

  bool operator==(const ProcessGroup&) const = default;

 private:
  friend struct detail::GroupState;
  explicit ProcessGroup(std::shared_ptr<detail::GroupState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::GroupState> state_;
};

/// Joins the job, and returns the group of all of its ranks.
ProcessGroup init_process_group(const GroupOptions& options = {});

}  // namespace holdall::distributed
