// Internal: what the copies of a Worker share. worker_life.cpp joins and leaves, worker_calls.cpp makes and
// answers calls, worker_refs.cpp keeps the values of RRefs, and worker_shutdown.cpp waits for the others.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>

#include "holdall/base/fork.h"
#include "holdall/rpc/encoding.h"
#include "holdall/rpc/thread_pool.h"
#include "holdall/rpc/worker.h"

namespace holdall::detail {

/// The ids of values and forks are their maker's rank above a counter.
inline constexpr int kCounterBits = 48;
/// Python's function that calls a method of its first argument, an RRef.
inline constexpr std::string_view kCallMethod = "holdall.rref.call_method";

/// One worker's hold on a value. Each RRef that is sent makes a new one.
struct Fork {
  Fork(std::shared_ptr<WorkerState> its_worker, ForkName its_name, std::optional<rpc::Future> its_creation)
      : worker(std::move(its_worker)), name(its_name), creation(std::move(its_creation)) {}
  ~Fork();
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;

  static const Fork& of(const rpc::RRef& reference) { return *reference.fork_; }
  static rpc::RRef hold(std::shared_ptr<WorkerState> worker, ForkName name,
                        std::optional<rpc::Future> creation = {});

  std::shared_ptr<WorkerState> worker;
  ForkName name;
  /// The answer to `remote`, on the worker that called it.
  std::optional<rpc::Future> creation;
};

/// No method holds the lock while it sends, settles a future or drops a value.
class WorkerState : public std::enable_shared_from_this<WorkerState> {
 public:
  using Clock = std::chrono::steady_clock;
  using AgentFactory = std::function<std::unique_ptr<rpc::Agent>(rpc::Store&)>;

  static WorkerState& of(const rpc::Worker& worker) { return *worker.state_; }
  /// The worker takes no message until `start`.
  static rpc::Worker join(const std::string& name, const std::string& backend_name,
                          const AgentFactory& connect, int rank, std::optional<int> world_size,
                          const rpc::AgentOptions& options, const rpc::Functions& functions);
  static rpc::Worker join(const std::string& name, rpc::BackendType backend, int rank,
                          std::optional<int> world_size, const rpc::AgentOptions& options,
                          const rpc::Functions& functions);

  WorkerState(int rank, const rpc::AgentOptions& options, const rpc::Functions& functions);
  void start();
  void shutdown(bool graceful, double timeout);
  /// An abrupt shutdown, whose reason the others learn.
  void close(const std::string& reason);
  bool is_running() const { return !has_ended_ && fork_depth_ == fork_depth(); }

  int rank() const { return rank_; }
  const std::vector<rpc::WorkerInfo>& workers() const { return workers_; }
  const rpc::Functions& functions() const { return functions_; }
  double rpc_timeout() const { return rpc_timeout_; }
  const rpc::Limits& limits() const { return limits_; }
  int rank_of(const rpc::Callee& callee) const;

  /// Sends a message that gets an answer.
  rpc::Future request(int peer, Envelope& envelope, double timeout);
  void deliver(int peer, rpc::Message message);
  /// `is_graceful` if it left at the end of a graceful shutdown.
  void lose(int peer, const std::string& reason, bool is_graceful = false);
  /// Such as "lost w1 (rank 1): ...", or empty if it is not lost.
  std::string loss_of(int peer);
  /// The job can do without it, so a graceful shutdown only warns of its loss.
  void excuse(int peer);
  /// A worker thread calls `listener` after each loss, while it lives.
  void on_loss(const std::shared_ptr<std::function<void()>>& listener);

  rpc::RRef create(int owner, Envelope envelope, double timeout);
  rpc::RRef own(rpc::Value value);
  rpc::Value wait_for_own(std::uint64_t id);
  /// Any thread may call it, whatever it holds.
  void release_later(const ForkName& name);
  std::size_t owned_values();

  /// A default shutdown gives up after this long without a call in the whole job.
  double idle_shutdown_seconds = 1800;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Peer {
    std::string loss;
    bool left_gracefully = false;
    bool is_excused = false;
    /// Counted in ticks and not in time, so that a worker that was itself suspended blames nobody.
    int silent_ticks = 0;
    std::deque<bool> waves;
  };
  struct Pending {
    int peer = 0;
    std::string function;
    double timeout = 0;
    Clock::time_point deadline;
    rpc::Future future;
  };
  struct Owned {
    rpc::Future value;
    bool is_created = false;
    /// The holder of each fork.
    std::map<std::uint64_t, int> forks;
    /// Forks whose release overtook the news of them, which takes another way.
    std::set<std::uint64_t> released;
  };

  void check_running() const;
  std::uint64_t new_id() { return (static_cast<std::uint64_t>(rank_) << kCounterBits) | ++last_id_; }
  /// Throws ValueError if the envelope cannot be sent.
  rpc::Message pack(int peer, const Envelope& envelope);
  void send(int peer, rpc::Message message);
  void send(int peer, const Envelope& envelope) { send(peer, pack(peer, envelope)); }
  void run_later(std::function<void()> task);
  void dispatch(int peer, Envelope envelope);
  std::optional<rpc::Future> object_awaited_by(const Envelope& envelope);
  void serve(int peer, Envelope& envelope, Clock::time_point deadline,
             const std::optional<rpc::Future>& kept);
  void answer(int peer, std::uint64_t id, const rpc::Future& outcome);
  void finish(int peer, std::uint64_t id, rpc::Value value, const std::exception_ptr& error);
  /// Fails the calls to a peer, or to all for -1.
  void fail_calls(int peer, const std::function<std::exception_ptr(const Pending&)>& error_for);
  void expire_calls();

  rpc::Future on_create(int holder, std::uint64_t id, std::uint64_t fork);
  rpc::Future value_of(std::uint64_t id);
  void on_fork(std::uint64_t id, std::uint64_t fork, int holder);
  void on_release(std::uint64_t id, std::uint64_t fork);
  void drop_if_unheld(Lock& lock, std::uint64_t id);
  void drop_forks_of(int peer);

  void agree(rpc::Store& store, const std::string& name, const std::string& backend_name);
  void keep_house();
  void tick();
  bool is_idle();
  std::string missing_from_wave();
  /// Whether all were quiet.
  bool end_wave();
  void wait_until_all_are_quiet(double timeout, bool makes_waves);

  const int rank_;
  const int fork_depth_ = fork_depth();
  const double rpc_timeout_;
  double peer_timeout_;
  rpc::Limits limits_;
  const rpc::Functions functions_;
  std::vector<rpc::WorkerInfo> workers_;
  std::unordered_map<std::string, int> ranks_;
  const std::shared_ptr<ThreadPool> pool_;
  std::unique_ptr<rpc::Agent> agent_;

  std::atomic<std::uint64_t> last_id_ = 0;
  /// Calls that were made or received.
  std::atomic<std::uint64_t> activity_ = 0;
  std::uint64_t activity_at_tick_ = 0;
  /// It rises while any worker has calls.
  std::atomic<std::uint64_t> news_of_calls_ = 0;
  /// Answers that this worker is handing over.
  std::atomic<int> settling_ = 0;
  std::atomic<bool> has_ended_ = false;
  std::atomic<std::thread::id> shutting_thread_;
  /// That thread's. A signal handler's shutdown goes on where the one that it interrupted stands.
  std::optional<std::uint64_t> activity_at_wave_;
  bool has_sent_wave_ = false;

  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::unordered_map<std::uint64_t, Pending> pending_;
  std::set<std::pair<Clock::time_point, std::uint64_t>> deadlines_;
  std::unordered_map<std::uint64_t, Owned> owned_;
  std::vector<ForkName> releases_;
  std::vector<std::weak_ptr<std::function<void()>>> loss_listeners_;
  Clock::time_point next_housework_;
  std::condition_variable housework_;
  std::thread housekeeper_;
};

void check_agent_options(const rpc::AgentOptions& options);

/// Throws ValueError unless it is -1, or from 0 to a very long time.
void check_timeout(double timeout);

}  // namespace holdall::detail
