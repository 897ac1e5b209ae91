#include "holdall/distributed/backend.h"

#include <fmt/format.h>

#include "holdall/base/fail.h"
#include "holdall/distributed/group_state.h"

namespace holdall::detail {

void Backend::check_is_on_host(const distributed::ArrayView& array) const {
  if (array.stream) fail("an array on a GPU needs the nccl back end, and this group has {}", name_);
}

void Backend::check_arguments(const GroupState& group, const PeerMessage& message) {
  if (message.tag < 0) fail("the tag must not be negative, and is {}", message.tag);
  if (message.peer) group.checked_global(*message.peer, message.is_send ? "the destination" : "the source");
  if (!message.is_send) check_writable(message.array, "the array");
}

void Backend::check_message(const GroupState& group, const PeerMessage& message) const {
  check_is_on_host(message.array);
  check_arguments(group, message);
}

std::vector<distributed::Work> Backend::start_messages(GroupState& group,
                                                       std::span<const PeerMessage> messages) {
  std::vector<distributed::Work> works(messages.size());
  // Receives go first, so that no message has to be buffered.
  for (const bool is_send : {false, true}) {
    for (std::size_t index = 0; index < messages.size(); ++index) {
      PeerMessage message = messages[index];
      if (message.is_send != is_send) continue;
      auto operation = std::make_shared<Operation>();
      operation->tag = message.tag;
      operation->messages = {{.is_send = is_send,
                              .peer = message.peer ? (*group.members)[*message.peer] : kAnyPeer,
                              .dtype = message.array.dtype,
                              .bytes = message.array.bytes()}};
      operation->keep = std::move(message.array.owner);
      operation->describe = [message = std::move(message), name = group.name, rank = group.rank] {
        return describe_p2p(message, name, rank);
      };
      works[index] = group.start(std::move(operation));
    }
  }
  return works;
}

distributed::Work Backend::start_collective(GroupState& group, Collective call) {
  check_is_on_host(call.arrays.front());
  const auto shared = std::make_shared<const Collective>(std::move(call));
  CollectiveTask task = CollectiveTask::agreeing_on(shared, group.rank);
  task.run = [shared](HostCollectives& collectives, const Agreement& sums) {
    collectives.run(*shared, sums.sent_bytes);
  };
  return group.start_collective(std::move(task));
}

std::string describe_p2p(const PeerMessage& message, const std::string& group, int own_rank) {
  const auto& [is_send, array, peer, tag] = message;
  const std::string own = std::to_string(own_rank);
  const std::string other = peer ? std::to_string(*peer) : "any";
  return fmt::format("P2POp({} pg={}, group_src={}, group_dst={}, shape=[{}], dtype={}{})",
                     is_send ? "isend" : "irecv", group, is_send ? own : other, is_send ? other : own,
                     fmt::join(array.shape, ", "), name_of(array.dtype),
                     tag == 0 ? "" : fmt::format(", tag={}", tag));
}

void check_writable(const distributed::ArrayView& array, std::string_view role) {
  if (!array.is_writable) fail("{} is read-only, and would have to be filled", role);
}

}  // namespace holdall::detail
