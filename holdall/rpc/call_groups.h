// Internal: process groups among some of a job's workers, whose bytes travel as calls.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/rpc/worker.h"

namespace holdall::detail {

/// Such a group needs no connection of its own, and is as private as the worker's calls.
class CallGroups {
 public:
  /// All members must have made theirs before any opens a group.
  explicit CallGroups(rpc::Worker worker);

  /// `members` are the ranks of workers, in the order of their ranks in the group. All of them must open the
  /// same groups in the same order, and end each before the next. `timeout` is in seconds.
  distributed::ProcessGroup open(std::vector<int> members, double timeout);

 private:
  struct Inbox;
  class Transport;

  rpc::Worker worker_;
  std::shared_ptr<Inbox> inbox_;
  std::int64_t opened_ = 0;
};

}  // namespace holdall::detail
