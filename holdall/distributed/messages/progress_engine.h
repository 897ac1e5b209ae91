// Internal: runs the operations of all groups of one job, in the background. docs/distributed.md has the
// protocol.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "holdall/base/fork.h"
#include "holdall/distributed/messages/mailbox.h"

namespace holdall::detail {

/// Its threads own it too, so it must be closed. engine_faults.cpp holds waiting, failing and closing.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  using Clock = std::chrono::steady_clock;

  /// `transport` is null for a rank that is alone.
  Engine(std::unique_ptr<distributed::Transport> transport, Clock::duration timeout,
         std::size_t buffer_bytes);
  void start_threads();
  /// A rank that fails or is cut off then counts as one that left, and the others go on. Call it before
  /// `start_threads`. Operations with such a rank may stay pending, so the engine must end by `abort`.
  void survive_losses() { survives_losses_ = true; }
  /// Nothing more will come from that rank.
  bool has_ended(int peer);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Clock::duration timeout() const { return timeout_; }

  void start(const OperationPointer& operation);
  bool test(const Operation& operation);
  /// Throws the operation's error. When `patience` ends it throws TimeoutError and changes nothing. Without
  /// any, the job fails once `limit` has passed.
  void wait(Operation& operation, Clock::duration limit, std::optional<Clock::duration> patience = {});

  /// Ends a held operation, if it is agreed and not yet done.
  void take_back(Operation& operation, std::exception_ptr error);

  /// Fails the job, and gives the other ranks the reason.
  void abort(const std::string& reason);
  /// The same for the holder of operations, as it does not wait for them.
  void fail_soon(const std::string& reason);
  bool has_failed();
  /// Waits for the sends and collectives in progress, and leaves the job.
  void close();
  /// Its threads and connections belong to the parent.
  bool is_in_forked_child() const { return size_ > 1 && fork_depth_ != fork_depth(); }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Status {
    Clock::time_point time;
    std::string pending;
  };
  struct Reader {
    std::thread thread;
    bool has_ended = false;
  };

  void post_round(const OperationPointer& operation);
  void finish(const Ticket& ticket, std::exception_ptr error);
  void complete(Operation& operation);
  /// Runs the steps that are due, and acts on a broken link.
  void settle(Lock& lock);
  bool poll(Lock& lock);
  void on_frame(int peer, const Frame& frame);
  void read_frames(int peer);
  void keep_house();

  void await(Operation& operation, Clock::duration limit, bool is_fatal);
  void probe();
  std::string pending_text() const;
  /// `text`, and then what is pending on this rank, if anything is.
  std::string with_pending(const std::string& text) const;
  std::string timeout_text(const std::string& awaited, Clock::duration limit,
                           std::optional<Clock::time_point> probed) const;
  /// `reason` goes to the other ranks.
  void fail_job(const std::string& text, const std::string& reason, bool is_timeout);
  void check_links();
  bool all_have_ended() const;
  bool wait_locked(Lock& lock, Clock::duration limit, const std::function<bool()>& is_ready);
  void leave(Lock& lock);
  /// Returns the error if some rank does not answer.
  std::exception_ptr stop_threads(Lock& lock);

  const int rank_;
  const int size_;
  const Clock::duration timeout_;
  const int fork_depth_ = fork_depth();

  std::mutex mutex_;
  std::unique_ptr<Wire> wire_;
  const bool is_polled_;
  Mailbox mailbox_;
  std::map<std::uint64_t, OperationPointer> pending_;
  std::uint64_t last_number_ = 0;
  /// Their round is finished, and their next step is due.
  std::deque<OperationPointer> due_;
  Clock::time_point last_start_;
  std::vector<Status> statuses_;

  std::exception_ptr failure_;
  std::string failure_text_;
  bool survives_losses_ = false;
  bool is_leaving_ = false;
  bool has_left_ = false;
  bool is_stopping_ = false;
  std::once_flag closing_;
  std::condition_variable housework_;
  std::thread housekeeper_;
  std::vector<Reader> readers_;
};

}  // namespace holdall::detail
