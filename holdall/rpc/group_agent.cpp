#include "holdall/rpc/group_agent.h"

#include <thread>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/distributed/group_state.h"
#include "holdall/rpc/message_batcher.h"
#include "holdall/rpc/store.h"

namespace holdall::detail {
namespace {

// An empty message ends a peer's persistent receive.
class GroupAgent final : public rpc::Agent {
 public:
  GroupAgent(distributed::ProcessGroup group, bool owns_group)
      : group_(std::move(group)), owns_group_(owns_group) {}
  ~GroupAgent() override { GroupAgent::close(); }

  void start(std::shared_ptr<rpc::Inbox> inbox) override {
    inbox_ = std::move(inbox);
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer != group_.rank()) watched_.push_back({peer, listen_to(peer)});
    }
    watcher_ = std::thread(&GroupAgent::watch, this);
  }

  void send(int peer, rpc::Message message) override {
    if (!is_closed_) batcher_.add(peer, std::move(message));
  }

  void close() override {
    if (is_closed_.exchange(true)) return;
    batcher_.close();
    wake_watcher_.notify_all();
    if (watcher_.joinable()) watcher_.join();
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer != group_.rank()) post(peer, {});
    }
    if (!owns_group_) return;
    group_.abort("it shut down");
    group_.destroy();
  }

 private:
  struct Watched {
    int peer = 0;
    OperationPointer receive;
    int ticks_since_end = 0;
  };

  void post(int peer, rpc::Message message) {
    auto operation = std::make_shared<Operation>();
    const int global = group_.global_rank(peer);
    operation->messages = {{.is_send = true, .peer = global, .bytes = message.bytes}};
    operation->keep = std::move(message.owner);
    operation->describe = [global] { return fmt::format("an RPC message to rank {}", global); };
    try {
      GroupState::of(group_).start(std::move(operation));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the group has ended, which the watcher reports
    }
  }

  OperationPointer listen_to(int peer) {
    const auto buffer = std::make_shared<Scratch<std::byte>>();
    const int global = group_.global_rank(peer);
    auto operation = std::make_shared<Operation>();
    operation->messages = {{.peer = global, .growing = buffer.get()}};
    operation->keep = buffer;
    operation->describe = [global] { return fmt::format("an RPC message from rank {}", global); };
    operation->on_message = [buffer, peer, inbox = inbox_] {
      if (buffer->size() == 0) return false;
      const auto whole = std::make_shared<Scratch<std::byte>>(std::exchange(*buffer, {}));
      MessageBatcher::unpack({whole->span(), whole},
                             [&](rpc::Message message) { inbox->deliver(peer, std::move(message)); });
      return true;
    };
    GroupState::of(group_).start(operation);
    return operation;
  }

  void watch() {
    ProgressEngine& progress = *GroupState::of(group_).membership->progress;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!wake_watcher_.wait_for(lock, std::chrono::milliseconds(20), [&] { return is_closed_.load(); })) {
      std::erase_if(watched_, [&](Watched& its) {
        const bool is_done = its.receive->is_done();
        // Its last messages may still be on their way to the inbox.
        if (!is_done && (!progress.has_ended(group_.global_rank(its.peer)) || ++its.ticks_since_end < 3))
          return false;
        inbox_->lose(its.peer,
                     is_done && !owns_group_ ? reason_of(*its.receive) : "it ended, or its connection broke");
        return true;
      });
    }
  }

  static std::string reason_of(const Operation& receive) {
    try {
      if (receive.error) std::rethrow_exception(receive.error);
      return "it shut down";
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  distributed::ProcessGroup group_;
  bool owns_group_;
  std::shared_ptr<rpc::Inbox> inbox_;
  std::vector<Watched> watched_;
  std::atomic<bool> is_closed_ = false;
  std::condition_variable wake_watcher_;
  std::thread watcher_;
  MessageBatcher batcher_{group_.size(),
                          [this](int peer, rpc::Message message) { post(peer, std::move(message)); }};
};

}  // namespace

std::unique_ptr<rpc::Agent> make_group_agent(rpc::Store& store) {
  auto* const meeting = dynamic_cast<MeetingStore*>(&store);
  if (meeting == nullptr) fail("BackendType.PROCESS_GROUP needs the store that init_rpc made");
  const std::optional<distributed::ProcessGroup>& given = meeting->given_group();
  return std::make_unique<GroupAgent>(given ? *given : meeting->connect_group(), !given);
}

}  // namespace holdall::detail
