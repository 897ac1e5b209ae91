#include "holdall/rpc/call_groups.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/distributed/init.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

constexpr const char* kDeliver = "holdall.group.deliver";
constexpr std::size_t kBytesPerCall = std::size_t{4} << 20;

class PolledTransfer final : public distributed::Transfer {
 public:
  explicit PolledTransfer(std::function<bool()> advance) : advance_(std::move(advance)) {}

  bool test() override { return is_done_ = is_done_ || advance_(); }
  void wait(std::chrono::milliseconds limit) override {
    for (const auto start = std::chrono::steady_clock::now(); !test();) {
      if (std::chrono::steady_clock::now() - start > limit)
        fail<TimeoutError>("a call found no answer in time");
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

 private:
  std::function<bool()> advance_;
  bool is_done_ = false;
};

}  // namespace

// Calls run on several threads, so the messages are numbered.
struct CallGroups::Inbox {
  // The group, the sender's rank among the workers, the lane, and the message's number.
  using Key = std::tuple<std::int64_t, int, int, std::int64_t>;
  struct Message {
    std::map<std::size_t, std::string> pieces;
    std::size_t missing_bytes = 0;
  };

  void deliver(const rpc::Call& call) {
    const auto number = [&](std::size_t index) { return call.args.at(index).as<std::int64_t>(); };
    std::string piece = call.args.at(5).as<rpc::Bytes>().data;
    const std::scoped_lock lock(mutex);
    if (number(0) <= last_closed) return;
    Message& message = messages[{number(0), call.caller.id, static_cast<int>(number(1)), number(2)}];
    if (message.pieces.empty()) message.missing_bytes = number(3);
    message.missing_bytes -= piece.size();
    message.pieces[number(4)] = std::move(piece);
  }

  bool take(const Key& key, std::span<std::byte> bytes) {
    const std::scoped_lock lock(mutex);
    const auto found = messages.find(key);
    if (found == messages.end() || found->second.missing_bytes != 0) return false;
    for (const auto& [start, piece] : found->second.pieces) {
      if (start > bytes.size() || piece.size() > bytes.size() - start)
        fail<Error>("it sent a message that is too long");
      std::memcpy(bytes.data() + start, piece.data(), piece.size());
    }
    messages.erase(found);
    return true;
  }

  void close(std::int64_t group) {
    const std::scoped_lock lock(mutex);
    last_closed = std::max(last_closed, group);
    std::erase_if(messages, [&](const auto& entry) { return std::get<0>(entry.first) <= group; });
  }

  std::mutex mutex;
  std::map<Key, Message> messages;
  std::int64_t last_closed = 0;
};

class CallGroups::Transport final : public distributed::Transport {
 public:
  Transport(const CallGroups& owner, std::vector<int> members, int rank)
      : worker_(owner.worker_),
        inbox_(owner.inbox_),
        group_(owner.opened_),
        members_(std::move(members)),
        rank_(rank),
        sent_(members_.size()),
        received_(members_.size()) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  bool is_polled() const override { return true; }

  std::unique_ptr<distributed::Transfer> send(int peer, distributed::Lane lane,
                                              std::span<const std::byte> bytes) override {
    const std::int64_t number = sent_[peer].at(static_cast<int>(lane))++;
    const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    std::vector<rpc::Future> calls;
    for (std::size_t start = 0; start < all.size(); start += kBytesPerCall) {
      rpc::List args = {group_, static_cast<int>(lane), number, all.size(), start};
      args.emplace_back(rpc::Bytes{std::string(all.substr(start, kBytesPerCall))});
      calls.push_back(worker_.rpc_async(members_[peer], kDeliver, std::move(args), {}, 0));
      // The group reports a lost peer itself.
      FutureState::of(calls.back()).was_read = true;
    }
    return std::make_unique<PolledTransfer>([calls = std::move(calls)] {
      if (!std::ranges::all_of(calls, &rpc::Future::done)) return false;
      std::ranges::for_each(calls, &rpc::Future::wait);
      return true;
    });
  }

  std::unique_ptr<distributed::Transfer> receive(int peer, distributed::Lane lane,
                                                 std::span<std::byte> bytes) override {
    const int sender = members_[peer];
    const Inbox::Key key{group_, sender, static_cast<int>(lane),
                         received_[peer].at(static_cast<int>(lane))++};
    return std::make_unique<PolledTransfer>([this, sender, key, bytes] {
      if (inbox_->take(key, bytes)) return true;
      if (const std::string loss = WorkerState::of(worker_).loss_of(sender); !loss.empty())
        throw PeerError(loss);
      return false;
    });
  }

  void close() override { inbox_->close(group_); }

 private:
  rpc::Worker worker_;
  std::shared_ptr<Inbox> inbox_;
  std::int64_t group_;
  std::vector<int> members_;
  int rank_;
  // By peer and lane.
  std::vector<std::array<std::int64_t, 2>> sent_;
  std::vector<std::array<std::int64_t, 2>> received_;
};

CallGroups::CallGroups(rpc::Worker worker) : worker_(std::move(worker)), inbox_(std::make_shared<Inbox>()) {
  worker_.functions().expose(kDeliver, [inbox = inbox_](const rpc::Call& call) { inbox->deliver(call); });
}

distributed::ProcessGroup CallGroups::open(std::vector<int> members, double timeout) {
  ++opened_;
  if (members.size() == 1) return {};
  const auto rank =
      static_cast<int>(std::ranges::find(members, worker_.get_worker_info().id) - members.begin());
  distributed::GroupOptions options;
  options.backend = "rpc";
  options.rank = rank;
  options.world_size = static_cast<int>(members.size());
  options.timeout = timeout;
  const std::optional<int> own_rank = log_rank();
  distributed::ProcessGroup group = init_process_group(options, [&](const distributed::BackendRequest&) {
    return std::make_unique<Transport>(*this, members, rank);
  });
  set_log_rank(own_rank);
  return group;
}

}  // namespace holdall::detail
