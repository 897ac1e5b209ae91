#include "holdall/distributed/group_state.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"

namespace holdall::detail {

using distributed::ProcessGroup;

Membership::Membership(std::shared_ptr<ProgressEngine> its_progress, std::string its_transport)
    : progress(std::move(its_progress)), transport(std::move(its_transport)) {}

Membership::~Membership() {
  try {
    if (std::uncaught_exceptions() > exceptions_) progress->abort("an exception ended its process group");
    close();
  } catch (const std::exception& error) {
    log(LogLevel::warning, error.what());
  }
  // What a back end holds on a GPU belongs to the parent.
  for (std::size_t index = 0; fork_depth_ != fork_depth() && index < backends_.size(); ++index)
    std::ignore = backends_[index].release();
}

Backend* Membership::add(std::unique_ptr<Backend> backend) {
  const std::scoped_lock lock(mutex_);
  return backends_.emplace_back(std::move(backend)).get();
}

void Membership::close() {
  progress->close();
  if (fork_depth_ != fork_depth()) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& backend : backends_) backend->close();
}

CollectiveTask CollectiveTask::agreeing_on(const std::shared_ptr<const Collective>& call, int rank) {
  CollectiveTask task{.signature = call->signature};
  if (call->kind != CollectiveKind::all_to_all) return task;
  task.own.add_all_to_all(rank, call->inputs, call->outputs);
  task.prepare = [call](HostCollectives& group, const Agreement& sums) {
    check_all_to_all(group, *call, sums);
  };
  return task;
}

ProcessGroup GroupState::world(const std::shared_ptr<ProgressEngine>& progress,
                               std::unique_ptr<Backend> backend, std::string transport) {
  auto state = std::make_shared<GroupState>();
  std::vector<int> ranks(progress->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  state->members = std::make_shared<const std::vector<int>>(std::move(ranks));
  state->rank = progress->rank();
  state->name = "0";
  state->limit = progress->timeout();
  state->membership = std::make_shared<Membership>(progress, std::move(transport));
  state->backend = state->membership->add(std::move(backend));
  progress->start_threads();
  state->host = std::make_shared<HostCollectives>(progress, state->members, state->rank, state->context);
  return ProcessGroup(std::move(state));
}

std::optional<ProcessGroup> GroupState::derive(std::string signature, std::vector<int> global_ranks,
                                               std::optional<std::chrono::nanoseconds> wait_limit) {
  auto state = std::make_shared<GroupState>();
  state->context = random_bits(context, collectives + 1);
  state->members = std::make_shared<const std::vector<int>>(std::move(global_ranks));
  const auto own = std::ranges::find(*state->members, (*members)[rank]);
  state->rank = static_cast<int>(own - state->members->begin());
  const bool is_member = own != state->members->end();
  CollectiveTask task{.signature = std::move(signature), .limit = wait_limit};
  if (is_member) {
    task.prepare = [state = std::weak_ptr(state), progress = membership->progress, its = state->members,
                    its_rank = state->rank,
                    its_context = state->context](HostCollectives&, const Agreement&) {
      auto connected = std::make_shared<HostCollectives>(progress, its, its_rank, its_context);
      if (const auto waiting = state.lock()) waiting->host = std::move(connected);
    };
  }
  start_collective(std::move(task)).wait();
  if (!is_member) return {};
  state->membership = membership;
  state->backend = backend;
  state->limit = limit;
  return ProcessGroup(std::move(state));
}

distributed::Work GroupState::start(OperationPointer operation) const {
  operation->context = context;
  operation->members = members;
  membership->progress->start(operation);
  return work_for(std::move(operation));
}

distributed::Work GroupState::work_for(OperationPointer operation) const {
  distributed::Work work;
  work.progress_ = membership->progress;
  work.operation_ = std::move(operation);
  work.limit_ = limit;
  return work;
}

distributed::Work GroupState::start_collective(CollectiveTask task) {
  auto operation = std::make_shared<Operation>();
  operation->describe = [signature = task.signature] { return std::string(signature); };
  operation->is_refusal = task.is_refusal;
  const bool runs_at_once = members->size() == 1 && !task.needs_worker;
  const std::chrono::nanoseconds its_limit = task.limit.value_or(limit);
  const auto shared = std::make_shared<CollectiveTask>(std::move(task));
  BlockingTask steps{.agree = [shared, group = host, number = collectives++] {
    shared->own = reach_agreement(*group, shared->signature, number, shared->own);
    if (shared->prepare) shared->prepare(*group, shared->own);
  }};
  if (shared->run) steps.run = [shared, group = host] { shared->run(*group, shared->own); };
  if (!runs_at_once) {
    operation->keep = std::move(shared->keep);
    operation->task = std::exchange(steps, {});
  }
  // An operation without a task is complete at once, but is refused like any other after the job's end.
  distributed::Work work = start(std::move(operation));
  if (steps.agree) steps.agree();
  if (steps.run) steps.run();
  work.limit_ = its_limit;
  return work;
}

void GroupState::refuse(std::string_view reason) {
  try {
    start_collective({.signature = refusal_signature(reason), .is_refusal = true});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has ended, so nobody is left to tell
  }
}

int GroupState::checked_global(int group_rank, std::string_view role) const {
  if (group_rank < 0 || group_rank >= std::ssize(*members))
    fail("{} is {}, but group {} has the ranks 0 to {}", role, group_rank, name, members->size() - 1);
  return (*members)[group_rank];
}

}  // namespace holdall::detail
