#include "holdall/distributed/group_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/distributed/nccl/nccl_backend.h"

namespace holdall::detail {

using distributed::ProcessGroup;

Membership::Membership(std::shared_ptr<Engine> its_engine, std::string its_backend)
    : engine(std::move(its_engine)),
      backend(std::move(its_backend)),
      exceptions(std::uncaught_exceptions()) {}

Membership::~Membership() {
  if (gpus_stayed_with_parent()) std::ignore = courier.release();
  try {
    if (std::uncaught_exceptions() > exceptions) engine->abort("an exception ended its process group");
    engine->close();
  } catch (const std::exception& error) {
    log(LogLevel::warning, error.what());
  }
}

ProcessGroup GroupState::world(std::shared_ptr<Engine> engine, std::string backend) {
  auto state = std::make_shared<GroupState>();
  std::vector<int> ranks(engine->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  state->members = std::make_shared<const std::vector<int>>(std::move(ranks));
  state->rank = engine->rank();
  state->name = "0";
  state->limit = engine->timeout();
  state->membership = std::make_shared<Membership>(std::move(engine), std::move(backend));
  state->membership->engine->start_threads();
  return ProcessGroup(std::move(state));
}

std::optional<ProcessGroup> GroupState::derive(std::vector<int> global_ranks, std::string its_name,
                                               std::chrono::nanoseconds its_limit) {
  auto state = std::make_shared<GroupState>();
  state->context = random_bits(context, ++derived);
  const auto own = std::ranges::find(global_ranks, (*members)[rank]);
  if (own == global_ranks.end()) return {};
  state->rank = static_cast<int>(own - global_ranks.begin());
  state->members = std::make_shared<const std::vector<int>>(std::move(global_ranks));
  state->membership = membership;
  state->name = std::move(its_name);
  state->limit = its_limit;
  return ProcessGroup(std::move(state));
}

distributed::Work GroupState::start(OperationPointer operation) {
  operation->context = context;
  operation->members = members;
  if (operation->is_collective()) operation->tag = -1 - kTagsPerCollective * collectives++;
  membership->engine->start(operation);
  distributed::Work work;
  work.engine_ = membership->engine;
  work.operation_ = std::move(operation);
  work.limit_ = limit;
  return work;
}

void GroupState::refuse(std::string_view reason) {
  auto operation = std::make_shared<Operation>();
  operation->signature = fmt::format("one that it refused ({:.400})", printable(reason));
  operation->is_refusal = true;
  for (const int peer : *members) {
    if (peer == (*members)[rank]) continue;
    operation->round.push_back({.is_send = true, .peer = peer});
    operation->round.push_back({.peer = peer});
  }
  try {
    start(std::move(operation));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has ended, so nobody is left to tell
  }
}

int GroupState::checked_global(int group_rank, std::string_view role) const {
  if (group_rank < 0 || group_rank >= std::ssize(*members))
    fail("{} is {}, but group {} has the ranks 0 to {}", role, group_rank, name, members->size() - 1);
  return (*members)[group_rank];
}

GpuCourier& GroupState::courier() const {
  if (!membership->courier)
    fail("an array on a GPU needs the nccl back end, and this job has {}", membership->backend);
  return *membership->courier;
}

void check_writable(const distributed::ArrayView& array, std::string_view role) {
  if (!array.is_writable) fail("{} is read-only, and would have to be filled", role);
}

std::string describe_p2p(bool is_send, const std::string& group, int own_rank, std::optional<int> peer,
                         const distributed::ArrayView& array, int tag) {
  const std::string own = std::to_string(own_rank);
  const std::string other = peer ? std::to_string(*peer) : "any";
  return fmt::format("P2POp({} pg={}, group_src={}, group_dst={}, shape=[{}], dtype={}{})",
                     is_send ? "isend" : "irecv", group, is_send ? own : other, is_send ? other : own,
                     fmt::join(array.shape, ", "), name_of(array.dtype),
                     tag == 0 ? "" : fmt::format(", tag={}", tag));
}

}  // namespace holdall::detail
