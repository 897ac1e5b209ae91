#include "holdall/distributed/p2p.h"

#include <utility>

#include "holdall/base/fail.h"
#include "holdall/distributed/group_state.h"

namespace holdall::distributed {
namespace {

detail::PeerMessage message_of(const P2POp& op) {
  return {op.op() == P2POp::Kind::isend, op.tensor(), op.group_peer(), op.tag()};
}

}  // namespace

P2POp::P2POp(Kind op, ArrayView tensor, int group_peer, ProcessGroup group, int tag)
    : op_(op), tensor_(std::move(tensor)), group_peer_(group_peer), group_(std::move(group)), tag_(tag) {
  const detail::GroupState& state = detail::GroupState::of(group_);
  state.checked_global(group_peer, "the peer");
  state.backend->check_message(state, message_of(*this));
}

std::string P2POp::to_string() const {
  return detail::describe_p2p(message_of(*this), group_.name(), group_.rank());
}

std::ostream& operator<<(std::ostream& stream, const P2POp& op) { return stream << op.to_string(); }

std::vector<Work> batch_isend_irecv(std::span<const P2POp> ops) {
  if (ops.empty()) return {};
  std::vector<detail::PeerMessage> messages;
  for (const P2POp& op : ops) {
    if (op.group() != ops.front().group())
      detail::fail("a batch needs one group, but holds {} and {}", ops.front().to_string(), op.to_string());
    if (op.tensor().stream.has_value() != ops.front().tensor().stream.has_value())
      detail::fail("a batch has arrays on the host and on a GPU; make two");
    messages.push_back(message_of(op));
  }
  detail::GroupState& group = detail::GroupState::of(ops.front().group());
  return group.backend->start_messages(group, messages);
}

}  // namespace holdall::distributed
