#include "holdall/distributed/nccl/nccl_backend.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/plugin.h"
#include "holdall/base/random.h"
#include "holdall/device/event.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/device/select.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/nccl/nccl_calls.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

const NcclDriver& nccl_driver() {
  static const NcclDriver driver = [] {
    NcclDriver loaded;
    reinterpret_cast<decltype(&holdall_nccl_driver_2)>(
        plugin_entry("nccl", "holdall_nccl_driver_2", "the CUDA toolkit and NCCL"))(loaded);
    try {
      require_device("cuda:0");
    } catch (const ValueError& error) {
      fail("the nccl back end needs a GPU, and {}", error.what());
    }
    return loaded;
  }();
  return driver;
}

// Returns false if it had to give up.
bool poll_until(const std::function<bool()>& is_done, const std::function<bool()>& gives_up) {
  const auto start = ProgressEngine::Clock::now();
  while (!is_done()) {
    if (gives_up()) return false;
    const auto waited = ProgressEngine::Clock::now() - start;
    waited < 200us ? std::this_thread::yield()
                   : std::this_thread::sleep_for(std::min<ProgressEngine::Clock::duration>(waited / 16, 1ms));
  }
  return true;
}

// One rank's GPU, which the workers of all groups use in turns. Their tasks own it.
class NcclDevice : public std::enable_shared_from_this<NcclDevice> {
 public:
  /// A place in the order of operations, which lasts until its last copy is dropped.
  using Ticket = std::shared_ptr<const std::uint64_t>;

  NcclDevice(std::shared_ptr<ProgressEngine> its_progress, const Device& device)
      : progress(std::move(its_progress)), stream(to_string(device)) {}

  /// Throws ValueError for an array on another device. Otherwise it marks the work that the array waits for.
  Event record_ready(const distributed::ArrayView& array) const {
    const Stream& its = array.stream ? *array.stream : stream;
    if (its.device() != stream.device())
      fail("an array is on {}, and this rank's GPU is {}", to_string(its.device()),
           to_string(stream.device()));
    if (array.count() != 0 && !gpu_at(stream.device()).holds(array.data))
      fail("an array does not lie on {}", to_string(stream.device()));
    Event ready({}, its);
    ready.record(its);
    return ready;
  }

  Ticket take_ticket() {
    const std::scoped_lock lock(mutex_);
    return {&*tickets_.insert(++last_ticket_).first,
            [self = shared_from_this()](const std::uint64_t* number) {
              const std::scoped_lock its_lock(self->mutex_);
              self->tickets_.erase(std::uint64_t{*number});
            }};
  }

  /// A step of a group's collective. Its first one gives the ranks the id of their communicator.
  void share_id(HostCollectives& group, std::uint64_t context) {
    if (const std::scoped_lock lock(mutex_); groups_.contains(context)) return;
    Group its{group.rank(), group.size(), group.rank() == 0 ? nccl_driver().make_id() : CommunicatorId()};
    group.run({.kind = CollectiveKind::broadcast, .outputs = {its.id}});
    const std::scoped_lock lock(mutex_);
    groups_.emplace(context, std::move(its));
  }

  /// Waits for the ticket's turn, and then until the calls are complete.
  void run(const Ticket& ticket, std::uint64_t context, std::span<const Event> inputs,
           std::span<const NcclCall> calls) {
    Group* group = nullptr;
    await([&] {
      const std::scoped_lock lock(mutex_);
      group = &groups_.at(context);
      return *tickets_.begin() == *ticket;
    });
    std::unique_ptr<NcclCommunicator>& communicator = group->communicator;
    try {
      if (!communicator)
        communicator = nccl_driver().connect(stream.device().index, group->id, group->rank, group->size);
      await([&] { return communicator->is_ready(); });
      if (calls.empty()) return;
      for (const Event& input : inputs) input.wait(stream);
      communicator->start(calls, stream.handle());
      await([&] { return communicator->is_ready() && stream.query(); });
    } catch (...) {
      // The arrays go back to the caller only once NCCL has let go of them.
      communicator.reset();
      throw;
    }
  }

  /// No task is left. A communicator that cannot be finalized in time is aborted.
  void disconnect(bool has_failed) {
    const auto deadline =
        ProgressEngine::Clock::now() + std::min<ProgressEngine::Clock::duration>(progress->timeout(), 30s);
    const std::map<std::uint64_t, Group> groups = std::exchange(groups_, {});
    for (const auto& [context, group] : groups) {
      if (group.communicator && !has_failed) group.communicator->finalize();
    }
    for (const auto& item : groups) {
      if (item.second.communicator && !has_failed)
        poll_until([&] { return item.second.communicator->is_ready(); },
                   [&] { return ProgressEngine::Clock::now() > deadline; });
    }
  }

  const std::shared_ptr<ProgressEngine> progress;
  const Stream stream;

 private:
  struct Group {
    int rank = 0;
    int size = 1;
    CommunicatorId id;
    std::unique_ptr<NcclCommunicator> communicator;
  };

  void await(const std::function<bool()>& is_done) const {
    if (!poll_until(is_done, [&] { return progress->has_failed(); }))
      fail<Error>("the job failed during a transfer between GPUs");
  }

  std::mutex mutex_;
  std::set<std::uint64_t> tickets_;
  std::uint64_t last_ticket_ = 0;
  /// By context.
  std::map<std::uint64_t, Group> groups_;
};

// The two ends of a message compare these. NCCL checks nothing, and pairs messages by their order alone.
struct MessageHeader {
  std::uint64_t context = 0;
  std::uint64_t dtype = 0;
  std::uint64_t count = 0;
};

// Messages that advance together.
struct MessageBatch {
  struct Item {
    /// A global rank.
    int peer = 0;
    NcclCall call;
    MessageHeader own;
    MessageHeader theirs;
    std::string description;
    /// Why it was dropped.
    std::string fault;
  };

  /// `self` owns this object.
  void send_headers(ProgressEngine& progress, std::uint64_t context,
                    const std::shared_ptr<const void>& self) {
    const auto bytes = [](MessageHeader& header) { return std::as_writable_bytes(std::span(&header, 1)); };
    for (Item& item : items) {
      if (item.peer == progress.rank()) continue;
      // The two directions between a pair of ranks have a context each, so each keeps its own order.
      const int sender = item.call.kind == NcclCall::Kind::send ? progress.rank() : item.peer;
      transfers.push_back(
          progress.start_transfer(random_bits(context, sender),
                                  {{.is_send = true, .peer = item.peer, .bytes = bytes(item.own)},
                                   {.peer = item.peer, .bytes = bytes(item.theirs)}},
                                  self));
    }
  }

  void compare_headers(ProgressEngine& progress) {
    for (const OperationPointer& transfer : transfers) progress.finish_transfer(*transfer);
    for (Item& item : items) {
      if (item.peer == progress.rank()) continue;
      if (item.own.context != item.theirs.context) {
        item.fault = "two ranks must start their messages on GPUs in one order, in all groups";
      } else if (item.own.dtype != item.theirs.dtype || item.own.count != item.theirs.count) {
        item.fault = fmt::format("the other rank's array holds {} values of {}", item.theirs.count,
                                 name_of(static_cast<distributed::DataType>(item.theirs.dtype)));
      }
    }
  }

  std::vector<NcclCall> agreed_calls() const {
    std::vector<NcclCall> calls;
    for (const Item& item : items) {
      if (item.fault.empty() && item.call.count != 0) calls.push_back(item.call);
    }
    return calls;
  }

  std::vector<Item> items;
  std::vector<OperationPointer> transfers;
  std::vector<Event> inputs;
};

class NcclBackend final : public Backend {
 public:
  NcclBackend() : Backend("nccl") { nccl_driver(); }

  void connect(const distributed::ProcessGroup& group) override {
    const GroupState& state = GroupState::of(group);
    members_ = state.members;
    context_ = state.context;
    or_abort(group, [&] {
      const int number = known_local_rank().value_or(group.global_rank(group.rank()));
      const Device device{"cuda", number % registered_kind("cuda").count()};
      device_ = std::make_shared<NcclDevice>(state.membership->progress, device);
      // The first collective of a group makes its communicator.
      distributed::ArrayView nothing;
      nothing.stream = current_stream(device);
      group.broadcast(nothing, 0).wait();
    });
  }

  void close() override {
    if (device_) device_->disconnect(device_->progress->has_failed());
  }

  void check_message(const GroupState& group, const PeerMessage& message) const override {
    check_arguments(group, message);
    if (!message.array.stream) return;
    if (message.tag != 0) fail("NCCL has no tags, so an array on a GPU needs tag 0, not {}", message.tag);
    if (!message.peer) fail("NCCL cannot receive from any rank, so an array on a GPU needs a source");
  }

  // All messages use the first group's communicator, as making a group's needs all of its ranks.
  std::vector<distributed::Work> start_messages(GroupState& group,
                                                std::span<const PeerMessage> messages) override {
    if (!messages.front().array.stream) return Backend::start_messages(group, messages);
    const auto batch = std::make_shared<MessageBatch>(batch_of(group, messages));
    const std::uint64_t queue = random_bits(context_, 0);
    const std::scoped_lock lock(start_mutex_);
    std::vector<OperationPointer> operations;
    for (std::size_t index = 0; index < messages.size(); ++index) {
      const OperationPointer& operation = operations.emplace_back(std::make_shared<Operation>());
      const MessageBatch::Item& item = batch->items[index];
      operation->source = messages[index].is_send ? kAnyPeer : item.peer;
      operation->describe = [text = item.description] { return std::string(text); };
      operation->keep = messages[index].array.owner;
      operation->outcome = [batch, &item] {
        return item.fault.empty()
                   ? nullptr
                   : std::make_exception_ptr(ValueError(item.description + " was dropped: " + item.fault));
      };
    }
    batch->send_headers(*device_->progress, queue, batch);
    BlockingTask task;
    task.agree = [batch, device = device_] { batch->compare_headers(*device->progress); };
    task.run = [batch, device = device_, ticket = device_->take_ticket(), context = context_] {
      device->run(ticket, context, batch->inputs, batch->agreed_calls());
    };
    operations.front()->companions.assign(operations.begin() + 1, operations.end());
    operations.front()->context = queue;
    operations.front()->task = std::move(task);
    device_->progress->start(operations.front());
    std::vector<distributed::Work> works;
    works.reserve(operations.size());
    for (OperationPointer& operation : operations) works.push_back(group.work_for(std::move(operation)));
    return works;
  }

  distributed::Work start_collective(GroupState& group, Collective call) override {
    if (!call.arrays.front().stream) return Backend::start_collective(group, std::move(call));
    check_nccl_supports(call);
    const auto inputs = std::make_shared<std::vector<Event>>();
    for (const distributed::ArrayView& array : call.arrays) inputs->push_back(device_->record_ready(array));
    call.signature.insert(call.signature.size() - 1, ", on GPUs");
    const auto shared = std::make_shared<const Collective>(std::move(call));
    CollectiveTask task = CollectiveTask::agreeing_on(shared, group.rank);
    task.own.note = has_even_parts(*shared) ? 1 : 0;
    task.needs_worker = true;
    const std::scoped_lock lock(start_mutex_);
    task.run = [shared, inputs, device = device_, ticket = device_->take_ticket(), context = group.context](
                   HostCollectives& host, const Agreement& sums) {
      device->share_id(host, context);
      device->run(ticket, context, *inputs,
                  nccl_calls_for(*shared, host.rank(), host.size(), std::cmp_equal(sums.note, host.size())));
    };
    return group.start_collective(std::move(task));
  }

 private:
  MessageBatch batch_of(const GroupState& group, std::span<const PeerMessage> messages) const {
    MessageBatch batch;
    std::array<std::vector<std::pair<distributed::DataType, std::size_t>>, 2> own_messages;
    for (const PeerMessage& message : messages) {
      const distributed::ArrayView& array = message.array;
      const int peer = (*group.members)[message.peer.value_or(0)];
      const auto place = static_cast<int>(std::ranges::find(*members_, peer) - members_->begin());
      batch.items.push_back({.peer = peer,
                             .call = {message.is_send ? NcclCall::Kind::send : NcclCall::Kind::receive,
                                      array.data, array.data, array.bytes().size(), place},
                             .own = {group.context, static_cast<std::uint64_t>(array.dtype), array.count()},
                             .description = describe_p2p(message, group.name, group.rank)});
      batch.inputs.push_back(device_->record_ready(array));
      if (message.peer == group.rank)
        own_messages[message.is_send ? 1 : 0].emplace_back(array.dtype, array.count());
    }
    if (own_messages[0] != own_messages[1])
      fail(
          "on a GPU, a rank's message to itself needs a receive of its size and dtype in the same "
          "batch_isend_irecv");
    return batch;
  }

  /// Of the group that it was made for.
  std::shared_ptr<const std::vector<int>> members_;
  std::uint64_t context_ = 0;
  std::shared_ptr<NcclDevice> device_;
  /// Operations start in the order of their tickets.
  std::mutex start_mutex_;
};

}  // namespace

std::unique_ptr<Backend> make_nccl_backend() { return std::make_unique<NcclBackend>(); }

}  // namespace holdall::detail
