// Joining a job, watching the other workers, and leaving.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/store.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

constexpr int kTicksPerTimeout = 8;
constexpr double kLongestTick = 60;
constexpr std::chrono::seconds kTimeForFunctions{3};

class WorkerInbox final : public rpc::Inbox {
 public:
  explicit WorkerInbox(const std::shared_ptr<WorkerState>& worker)
      : worker_(worker), limit_(worker->limits().message_bytes) {}

  rpc::Message allocate(std::size_t bytes) override {
    if (bytes > limit_) fail("it sent a message of {} bytes, past the limit", bytes);
    return allocate_message(bytes);
  }
  void deliver(int peer, rpc::Message message) override {
    if (const auto worker = worker_.lock()) worker->deliver(peer, std::move(message));
  }
  void lose(int peer, const std::string& reason) override {
    if (const auto worker = worker_.lock()) worker->lose(peer, reason);
  }

 private:
  std::weak_ptr<WorkerState> worker_;
  std::size_t limit_;
};

double tick_seconds(double peer_timeout) {
  return peer_timeout == 0 ? kLongestTick : std::min(kLongestTick, peer_timeout / kTicksPerTimeout);
}

void check_worker_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return (letter < 128 && std::isalnum(letter) != 0) || letter == '-' || letter == '_' || letter == ':';
  };
  if (name.empty() || name.size() > 127 || !std::ranges::all_of(name, is_allowed))
    fail<Error>(R"(a worker's name must have 1 to 127 letters, digits, "-", "_" and ":", and is {})",
                quote(name));
}

}  // namespace

void check_agent_options(const rpc::AgentOptions& options) {
  const auto within = [](std::string_view name, double value, double least, double most) {
    if (std::isnan(value) || value < least || value > most)
      fail("{} must be from {} to {}, not {}", name, least, most, value);
  };
  within("rpc_timeout", options.rpc_timeout, 0, 1e8);
  within("join_timeout", join_seconds(options), 0.001, 1e8);
  within("peer_timeout", options.peer_timeout, options.peer_timeout == 0 ? 0 : 0.1, 1e8);
  within("num_worker_threads", options.num_worker_threads, 1, 4096);
  within("max_message_bytes", static_cast<double>(options.limits.message_bytes), 65536, 0x1p40);
  within("max_nesting", options.limits.nesting, 4, 500);
  within("max_items", static_cast<double>(options.limits.items), 1024, 0x1p31);
}

WorkerState::WorkerState(int rank, const rpc::AgentOptions& options, const rpc::Functions& functions)
    : rank_(rank),
      rpc_timeout_(options.rpc_timeout),
      peer_timeout_(options.peer_timeout),
      limits_(options.limits),
      pool_(std::make_shared<ThreadPool>(options.num_worker_threads)) {
  for (const std::string& name : functions.names()) {
    if (const auto function = functions.find(name)) functions_.expose(name, *function);
  }
}

rpc::Worker WorkerState::join(const std::string& name, rpc::BackendType backend, int rank,
                              std::optional<int> world_size, const rpc::AgentOptions& options,
                              const rpc::Functions& functions) {
  if (backend == rpc::BackendType::GRPC && options.group)
    fail("{} does not run on a process group", backend.to_string());
  if ((backend == rpc::BackendType::GRPC || backend == rpc::BackendType::PROCESS_GROUP) &&
      !options.extra.empty())
    fail("{} has no option {}", backend.to_string(), quote(options.extra.begin()->first));
  const auto connect = [&](rpc::Store& store) {
    return rpc::backend_registry::init_backend(backend, store, name, store.rank(), store.size(), options);
  };
  return join(name, backend.name(), connect, rank, world_size, options, functions);
}

rpc::Worker WorkerState::join(const std::string& name, const std::string& backend_name,
                              const AgentFactory& connect, int rank, std::optional<int> world_size,
                              const rpc::AgentOptions& options, const rpc::Functions& functions) {
  check_worker_name(name);
  check_agent_options(options);
  MeetingStore store(rank, world_size, options);
  const auto state = std::make_shared<WorkerState>(store.rank(), options, functions);
  state->agree(store, name, backend_name);
  state->agent_ = connect(store);
  if (!state->agent_) fail<Error>("BackendType.{} gave no agent", backend_name);
  try {
    // From here on a worker may be lost without leaving another half connected.
    store.all_gather("");
  } catch (...) {
    state->agent_->close();
    throw;
  }
  // Threads and RRefs hold the state too, so the handles have a count of their own.
  return rpc::Worker(std::shared_ptr<WorkerState>(state.get(), [kept = state](WorkerState*) mutable {
    // Its threads are the parent's, and cannot be joined.
    if (kept->fork_depth_ != fork_depth()) return static_cast<void>(new std::shared_ptr(std::move(kept)));
    kept->close("it ended without a graceful shutdown");
    kept.reset();
  }));
}

void WorkerState::agree(rpc::Store& store, const std::string& name, const std::string& backend_name) {
  const std::string own = fmt::format("{} {} {} {} {} {} {}", kRpcProtocol, name, limits_.message_bytes,
                                      limits_.nesting, limits_.items, peer_timeout_, backend_name);
  for (const std::string& text : store.all_gather(own)) {
    const int rank = static_cast<int>(workers_.size());
    std::istringstream words(text);
    int protocol = 0;
    std::string its_name;
    rpc::Limits limits;
    double peer_timeout = 0;
    std::string its_backend;
    words >> protocol >> its_name >> limits.message_bytes >> limits.nesting >> limits.items >> peer_timeout;
    if (!std::getline(words >> std::ws, its_backend) || protocol != kRpcProtocol)
      fail<Error>("rank {} does not speak this release's RPC protocol", rank);
    if (its_backend != backend_name)
      fail<Error>("rank {} uses BackendType.{}, and rank {} BackendType.{}", rank, printable(its_backend),
                  rank_, backend_name);
    check_worker_name(its_name);
    if (const auto [first, is_new] = ranks_.emplace(its_name, rank); !is_new)
      fail<Error>("ranks {} and {} both have the name {}", first->second, rank, quote(its_name));
    workers_.push_back({its_name, rank});
    limits_ = {std::min(limits_.message_bytes, limits.message_bytes),
               std::min(limits_.nesting, limits.nesting), std::min(limits_.items, limits.items)};
    peer_timeout_ = std::min(peer_timeout_, peer_timeout) == 0 ? 0 : std::max(peer_timeout_, peer_timeout);
  }
  peers_.resize(workers_.size());
}

void WorkerState::start() {
  agent_->start(std::make_shared<WorkerInbox>(shared_from_this()));
  const Lock lock(mutex_);
  if (!has_ended_) housekeeper_ = std::thread(&WorkerState::keep_house, shared_from_this());
}

void WorkerState::keep_house() {
  const auto interval = to_nanoseconds(tick_seconds(peer_timeout_));
  auto next_tick = Clock::now() + interval;
  Lock lock(mutex_);
  while (!has_ended_) {
    next_housework_ = deadlines_.empty() ? next_tick : std::min(next_tick, deadlines_.begin()->first);
    if (releases_.empty()) housework_.wait_until(lock, next_housework_);
    const std::vector<ForkName> releases = std::exchange(releases_, {});
    lock.unlock();
    for (const ForkName& name : releases)
      send(static_cast<int>(name.owner), {.kind = MessageKind::release, .fields = {name.value, name.fork}});
    expire_calls();
    if (Clock::now() >= next_tick) {
      tick();
      next_tick = Clock::now() + interval;
    }
    lock.lock();
  }
}

void WorkerState::tick() {
  const std::uint64_t activity = activity_;
  Lock lock(mutex_);
  const bool has_calls = std::exchange(activity_at_tick_, activity) != activity || !pending_.empty();
  lock.unlock();
  news_of_calls_ += has_calls ? 1 : 0;
  for (int peer = 0; peer < std::ssize(workers_); ++peer) {
    if (peer == rank_ || !loss_of(peer).empty()) continue;
    lock.lock();
    const int silent_ticks = ++peers_[peer].silent_ticks;
    lock.unlock();
    if (peer_timeout_ == 0 || silent_ticks * tick_seconds(peer_timeout_) <= peer_timeout_) {
      send(peer, {.kind = MessageKind::ping, .fields = {has_calls}});
      continue;
    }
    send(peer, {.kind = MessageKind::bye,
                .fields = {fmt::format("it heard nothing from this worker for {:g} s", peer_timeout_)}});
    lose(peer, fmt::format("no sign of life for {:g} s: it is frozen, or cut off", peer_timeout_));
  }
}

void WorkerState::lose(int peer, const std::string& reason, bool is_graceful) {
  if (peer < 0 || peer >= std::ssize(workers_)) fail("there is no rank {} to lose", peer);
  const std::string loss = fmt::format("lost {} (rank {}): {}", workers_[peer].name, peer, printable(reason));
  Lock lock(mutex_);
  if (has_ended_ || !peers_[peer].loss.empty()) return;
  peers_[peer].loss = loss;
  peers_[peer].left_gracefully = is_graceful;
  const auto listeners = loss_listeners_;
  lock.unlock();
  fail_calls(peer, [&](const Pending& call) {
    return std::make_exception_ptr(
        PeerError(fmt::format("{}; the call of {} got no answer", loss, quote(call.function))));
  });
  drop_forks_of(peer);
  for (const auto& weak : listeners) {
    run_later([weak] {
      if (const auto listener = weak.lock()) (*listener)();
    });
  }
}

std::string WorkerState::loss_of(int peer) {
  const Lock lock(mutex_);
  return peers_.at(peer).loss;
}

void WorkerState::on_loss(const std::shared_ptr<std::function<void()>>& listener) {
  const Lock lock(mutex_);
  std::erase_if(loss_listeners_, [](const auto& weak) { return weak.expired(); });
  loss_listeners_.push_back(listener);
}

void WorkerState::close(const std::string& reason) {
  Lock lock(mutex_);
  if (has_ended_.exchange(true)) return;
  housework_.notify_all();
  const auto owned = std::exchange(owned_, {});
  lock.unlock();
  if (housekeeper_.joinable())
    housekeeper_.get_id() == std::this_thread::get_id() ? housekeeper_.detach() : housekeeper_.join();
  for (int peer = 0; peer < std::ssize(workers_); ++peer) {
    if (peer != rank_ && loss_of(peer).empty()) send(peer, {.kind = MessageKind::bye, .fields = {reason}});
  }
  fail_calls(-1, [](const Pending& call) {
    return std::make_exception_ptr(
        Error(fmt::format("RPC was shut down during the call of {}", quote(call.function))));
  });
  for (const auto& [id, its] : owned)
    FutureState::settle(its.value, {},
                        std::make_exception_ptr(Error("RPC was shut down before the value was made")));
  try {
    agent_->close();
  } catch (const std::exception& error) {
    log(LogLevel::warning, fmt::format("the RPC agent failed to close: {}", error.what()));
  }
  if (!pool_->close(kTimeForFunctions))
    log(LogLevel::warning, "RPC was shut down while functions were still running");
  // They may hold this worker.
  for (const std::string& name : functions_.names()) functions_.withdraw(name);
}

}  // namespace holdall::detail
