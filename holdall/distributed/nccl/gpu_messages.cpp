#include "holdall/distributed/nccl/gpu_messages.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/device/select.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/nccl/nccl_backend.h"

namespace holdall::detail {
namespace {

// The two ends trade these. NCCL checks nothing, and pairs all messages of two ranks by their order alone.
struct Envelope {
  std::uint64_t dtype = 0;
  std::uint64_t count = 0;
  std::uint64_t number = 0;
};

struct Envelopes {
  Envelope own;
  Envelope theirs;
  std::shared_ptr<const void> array_owner;
};

void compare_envelopes(const Envelopes& both, const std::string& description) {
  if (both.own.number != both.theirs.number)
    fail("{} was dropped: two ranks must start their messages on GPUs in one order, in all groups",
         description);
  if (both.own.dtype != both.theirs.dtype || both.own.count != both.theirs.count) {
    fail("{} was dropped: the other rank's array holds {} values of {}", description, both.theirs.count,
         name_of(static_cast<distributed::DataType>(both.theirs.dtype)));
  }
}

GpuOperation operation_for(GroupState& group, const GpuMessage& message) {
  const auto& [is_send, array, group_peer, tag] = message;
  const int peer = group.checked_global(group_peer.value_or(0), "the peer");
  const auto both =
      std::make_shared<Envelopes>(Envelopes{.own = {static_cast<std::uint64_t>(array.dtype), array.count(),
                                                    group.courier().number_message(peer, is_send)},
                                            .array_owner = array.owner});
  const auto bytes = [](Envelope& envelope) { return std::as_writable_bytes(std::span(&envelope, 1)); };
  auto operation = std::make_shared<Operation>();
  operation->round = {{.is_send = true, .peer = peer, .bytes = bytes(both->own)},
                      {.peer = peer, .bytes = bytes(both->theirs)}};
  if (!is_send) std::ranges::reverse(operation->round);
  // Tags keep the two directions apart from each other, and from every tag of the host's messages.
  const int sender = is_send ? (*group.members)[group.rank] : peer;
  operation->tag = kFirstGpuTag + sender;
  operation->keep = both;
  operation->is_held = true;
  const std::string description = describe_p2p(is_send, group.name, group.rank, group_peer, array, tag);
  operation->describe = [description] { return std::string(description); };
  using enum GpuTransfer::Kind;
  return {operation,
          {{is_send ? send : receive, array.data, array.data, array.bytes().size(), peer}},
          [both, description] { compare_envelopes(*both, description); }};
}

}  // namespace

void check_gpu_message(const GroupState& group, const GpuMessage& message) {
  group.courier();
  if (message.tag != 0) fail("NCCL has no tags, so an array on a GPU needs tag 0, not {}", message.tag);
  if (!message.peer) fail("NCCL cannot receive from any rank, so an array on a GPU needs a source");
  group.checked_global(*message.peer, message.is_send ? "the destination" : "the source");
  if (!message.is_send) check_writable(message.array, "the array");
}

std::vector<distributed::Work> start_gpu_messages(GroupState& group, std::span<const GpuMessage> messages) {
  GpuCourier& courier = group.courier();
  // They all use the job's communicator, as making a group's needs all of its ranks.
  GpuErrand errand;
  std::array<std::vector<std::pair<distributed::DataType, std::size_t>>, 2> own_messages;
  for (const GpuMessage& message : messages) {
    check_gpu_message(group, message);
    errand.inputs.push_back(courier.await_array(message.array, "the array"));
    if (message.peer == group.rank)
      own_messages[message.is_send ? 1 : 0].emplace_back(message.array.dtype, message.array.count());
  }
  if (own_messages[0] != own_messages[1])
    fail(
        "on a GPU, a rank's message to itself needs a receive of its size and dtype in the same "
        "batch_isend_irecv");
  const auto turn = courier.take_turn();
  std::vector<distributed::Work> works;
  try {
    for (const GpuMessage& message : messages) {
      works.push_back(group.start(errand.operations.emplace_back(operation_for(group, message)).operation));
    }
  } catch (...) {
    errand.operations.resize(works.size());
    courier.add(std::move(errand));
    throw;
  }
  courier.add(std::move(errand));
  return works;
}

void connect_gpus(const distributed::ProcessGroup& world, int local_rank) {
  Membership& membership = *GroupState::of(world).membership;
  or_abort(world, [&] {
    const Device device{"cuda", local_rank % registered_kind("cuda").count()};
    membership.courier = std::make_unique<GpuCourier>(membership.engine, device);
    // The first collective of a group makes its communicator.
    distributed::ArrayView nothing;
    nothing.stream = current_stream(device);
    world.broadcast(nothing, 0).wait();
  });
}

}  // namespace holdall::detail
