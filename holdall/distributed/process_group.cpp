#include "holdall/distributed/process_group.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/plugin.h"

namespace holdall::distributed {
namespace {

using detail::fail;

Work start_p2p(detail::GroupState& group, const detail::PeerMessage& message) {
  group.backend->check_message(group, message);
  return group.backend->start_messages(group, std::span(&message, 1)).front();
}

// A group shares its job's connections, so its back end must be able to work on those.
std::unique_ptr<detail::Backend> backend_for_group(const std::string& name, const std::string& transport,
                                                   std::size_t ranks) {
  const bool is_pytorchs_gloo = name == "gloo" && transport == "torch";
  if (name == transport || is_pytorchs_gloo) return std::make_unique<detail::Backend>(name);
  detail::find_backend(name);
  if (ranks > 1 && detail::transport_of(name) == name)
    fail("a group shares the connections of its job, so here its back end can be {} or nccl, and not {}",
         transport, name);
  return detail::make_backend(name);
}

}  // namespace

void Work::wait() const {
  if (operation_) progress_->wait(*operation_, limit_);
}

void Work::wait(std::chrono::nanoseconds timeout) const {
  if (timeout.count() < 0) fail("the timeout must not be negative");
  if (operation_) progress_->wait(*operation_, limit_, timeout);
}

bool Work::is_completed() const { return !operation_ || progress_->test(*operation_); }

int Work::source_rank() const {
  if (!operation_ || !operation_->is_done() || operation_->source == detail::kAnyPeer)
    fail("only a completed receive has a source rank");
  return operation_->source;
}

ProcessGroup::ProcessGroup() : ProcessGroup(init_process_group({.backend = "local"})) {}

int ProcessGroup::rank() const { return state_->rank; }

int ProcessGroup::size() const { return static_cast<int>(state_->members->size()); }

const std::string& ProcessGroup::name() const { return state_->name; }

const std::string& ProcessGroup::backend() const { return state_->backend->name(); }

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
                                                    std::optional<std::chrono::nanoseconds> timeout,
                                                    const std::string& its_backend) const {
  std::unique_ptr<detail::Backend> other;
  state_->checked([&] {
    if (global_ranks.empty()) fail("a group needs at least one rank");
    if (timeout && timeout->count() <= 0) fail("a group's timeout must be positive");
    std::ranges::sort(global_ranks);
    for (const int member : global_ranks) group_rank(member);
    if (const auto twice = std::ranges::adjacent_find(global_ranks); twice != global_ranks.end())
      fail("rank {} is given twice", *twice);
    if (!its_backend.empty() && its_backend != backend())
      other = backend_for_group(its_backend, state_->membership->transport, global_ranks.size());
  });
  std::string signature = fmt::format("new_group(pg={}, {}{})", name(), detail::format_ranks(global_ranks),
                                      other ? ", backend=" + its_backend : "");
  std::optional<ProcessGroup> group = state_->derive(std::move(signature), std::move(global_ranks));
  const std::string number = std::to_string(++state_->named_groups);
  if (!group) return {};
  detail::GroupState& state = *group->state_;
  state.name = name() == "0" ? number : name() + '.' + number;
  state.limit = timeout.value_or(state.limit);
  if (other) {
    state.backend = state.membership->add(std::move(other));
    state.backend->connect(*group);
  }
  return group;
}

Work ProcessGroup::isend(const ArrayView& array, int destination, int tag) const {
  return start_p2p(*state_, {true, array, destination, tag});
}

Work ProcessGroup::irecv(const ArrayView& array, std::optional<int> source, int tag) const {
  return start_p2p(*state_, {false, array, source, tag});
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

void ProcessGroup::abort(const std::string& reason) const { state_->membership->progress->abort(reason); }

void ProcessGroup::destroy() const { state_->membership->close(); }

}  // namespace holdall::distributed
