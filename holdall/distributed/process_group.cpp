#include "holdall/distributed/process_group.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/nccl/gpu_messages.h"
#include "holdall/distributed/nccl/nccl_backend.h"

namespace holdall::distributed {
namespace {

using detail::fail;

Work start_p2p(detail::GroupState& group, bool is_send, ArrayView array, std::optional<int> peer, int tag) {
  if (tag < 0) fail("the tag must not be negative, and is {}", tag);
  if (array.stream)
    return detail::start_gpu_messages(group, {{{is_send, std::move(array), peer, tag}}}).front();
  if (!is_send) detail::check_writable(array, "the array");
  auto operation = std::make_shared<detail::Operation>();
  const int global =
      peer ? group.checked_global(*peer, is_send ? "the destination" : "the source") : detail::kAnyPeer;
  operation->tag = tag;
  operation->round = {{.is_send = is_send, .peer = global, .dtype = array.dtype, .bytes = array.bytes()}};
  operation->keep = std::move(array.owner);
  operation->describe = [=, name = group.name, rank = group.rank, array = std::move(array)] {
    return detail::describe_p2p(is_send, name, rank, peer, array, tag);
  };
  return group.start(std::move(operation));
}

}  // namespace

void Work::wait() const {
  if (operation_) engine_->wait(*operation_, limit_);
}

void Work::wait(std::chrono::nanoseconds timeout) const {
  if (timeout.count() < 0) fail("the timeout must not be negative");
  if (operation_) engine_->wait(*operation_, limit_, timeout);
}

bool Work::is_completed() const { return !operation_ || engine_->test(*operation_); }

int Work::source_rank() const {
  if (!operation_ || !operation_->is_done() || operation_->is_collective() ||
      operation_->source == detail::kAnyPeer)
    fail("only a completed receive has a source rank");
  return operation_->source;
}

ProcessGroup::ProcessGroup() : ProcessGroup(init_process_group({.backend = "local"})) {}

int ProcessGroup::rank() const { return state_->rank; }

int ProcessGroup::size() const { return static_cast<int>(state_->members->size()); }

const std::string& ProcessGroup::name() const { return state_->name; }

const std::string& ProcessGroup::backend() const { return state_->membership->backend; }

const std::vector<int>& ProcessGroup::ranks() const { return *state_->members; }

int ProcessGroup::global_rank(int group_rank) const { return state_->checked_global(group_rank, "the rank"); }

int ProcessGroup::group_rank(int global_rank) const {
  const auto found = std::ranges::lower_bound(ranks(), global_rank);
  if (found == ranks().end() || *found != global_rank)
    fail("global rank {} is not in group {}, which has {}", global_rank, name(),
         detail::format_ranks(ranks()));
  return static_cast<int>(found - ranks().begin());
}

std::optional<ProcessGroup> ProcessGroup::new_group(std::vector<int> global_ranks,
                                                    std::optional<std::chrono::nanoseconds> timeout) const {
  state_->checked([&] {
    if (global_ranks.empty()) fail("a group needs at least one rank");
    if (timeout && timeout->count() <= 0) fail("a group's timeout must be positive");
    std::ranges::sort(global_ranks);
    for (const int member : global_ranks) group_rank(member);
    if (const auto twice = std::ranges::adjacent_find(global_ranks); twice != global_ranks.end())
      fail("rank {} is given twice", *twice);
  });
  detail::agree(*this, fmt::format("new_group(pg={}, {})", name(), detail::format_ranks(global_ranks)));
  const std::string number = std::to_string(++state_->named);
  return state_->derive(std::move(global_ranks), name() == "0" ? number : name() + '.' + number,
                        timeout.value_or(state_->limit));
}

Work ProcessGroup::isend(const ArrayView& array, int destination, int tag) const {
  return start_p2p(*state_, true, array, destination, tag);
}

Work ProcessGroup::irecv(const ArrayView& array, std::optional<int> source, int tag) const {
  return start_p2p(*state_, false, array, source, tag);
}

void ProcessGroup::send(const ArrayView& array, int destination, int tag) const {
  if (destination == rank()) fail("rank {} cannot block in a send to itself; use isend", global_rank(rank()));
  isend(array, destination, tag).wait();
}

int ProcessGroup::recv(const ArrayView& array, std::optional<int> source, int tag) const {
  const Work work = irecv(array, source, tag);
  work.wait();
  return work.source_rank();
}

void ProcessGroup::abort(const std::string& reason) const { state_->membership->engine->abort(reason); }

void ProcessGroup::destroy() const {
  detail::Membership& membership = *state_->membership;
  membership.engine->close();
  if (membership.courier && !detail::gpus_stayed_with_parent()) membership.courier->stop();
}

}  // namespace holdall::distributed
