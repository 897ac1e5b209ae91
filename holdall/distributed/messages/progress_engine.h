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

/// Its threads own it too, so it must be closed. The files beside progress_engine.cpp hold its tasks, its
/// waits, and the ends of a job.
class ProgressEngine : public std::enable_shared_from_this<ProgressEngine> {
 public:
  using Clock = std::chrono::steady_clock;

  /// `transport` is null for a rank that is alone. If it `survives_losses`, a rank that fails or is cut off
  /// counts as one that left, and the others go on. Operations with such a rank may stay pending, so the job
  /// must then end by `abort`.
  ProgressEngine(std::unique_ptr<distributed::Transport> transport, Clock::duration timeout,
                 std::size_t buffer_bytes, bool survives_losses);
  void start_threads();
  /// Nothing more will come from that rank.
  bool has_ended(int peer);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Clock::duration timeout() const { return timeout_; }
  /// Null if the back end only moves bytes.
  NativeTransport* native_transport() const { return wire_ ? wire_->native_transport() : nullptr; }

  void start(const OperationPointer& operation);
  bool test(const Operation& operation);
  /// Throws the operation's error. When `patience` ends it throws TimeoutError and changes nothing. Without
  /// any, the job fails once `limit` has passed.
  void wait(Operation& operation, Clock::duration limit, std::optional<Clock::duration> patience = {});
  /// For a task's own messages, which advance together. Its wait ends when they are complete or the job ends.
  OperationPointer start_transfer(std::uint64_t context, std::vector<Message> messages,
                                  std::shared_ptr<const void> keep = nullptr);
  void finish_transfer(Operation& transfer);

  /// Fails the job, and gives the other ranks the reason.
  void abort(const std::string& reason);
  bool has_failed();
  /// Waits for the sends and collectives in progress, and leaves the job.
  void close();
  /// Its threads and connections belong to the parent.
  bool is_in_forked_child() const { return size_ > 1 && fork_depth_ != fork_depth(); }

 private:
  using Lock = std::unique_lock<std::mutex>;
  /// A peer's answer to the last probe.
  struct Status {
    Clock::time_point time;
    std::string pending;
  };
  struct Thread {
    std::thread thread;
    bool has_ended = false;
  };
  struct TaskQueue {
    std::deque<OperationPointer> waiting;
    std::uint64_t started = 0;
    /// A worker has it, or it is among the ready ones.
    bool is_active = false;
  };

  // progress_engine.cpp
  void post_messages(const OperationPointer& operation);
  void finish(const MessageRef& message, std::exception_ptr error);
  void complete(Operation& operation, std::exception_ptr error);
  /// Runs the handlers of persistent receives that are due, and acts on a broken link.
  void settle(Lock& lock);
  bool poll(Lock& lock);
  void on_frame(int peer, const Frame& frame);
  void read_frames(std::size_t inbox);
  void run_progress_thread();

  // progress_engine_tasks.cpp
  void enqueue(const OperationPointer& operation);
  void run_worker(Thread& self);
  void run_task(Lock& lock, Operation& operation);
  void send_task_counts(int peer);
  void on_task_counts(int peer, std::span<const std::byte> body);
  void fail_tasks_without(int peer);
  void end_if_a_task_is_stuck(Lock& lock);

  // progress_engine_waits.cpp
  void await(Operation& operation, Clock::duration limit, bool is_fatal);
  bool wait_locked(Lock& lock, Clock::duration limit, const std::function<bool()>& is_ready);
  void probe();
  std::string pending_text() const;
  /// `text`, and then what is pending on this rank, if anything is.
  std::string with_pending(const std::string& text) const;
  /// `text`, and then what all ranks wait for, as far as they have answered since `probed`.
  std::string with_statuses(std::string text, std::optional<Clock::time_point> probed) const;
  std::string timeout_text(const std::string& awaited, Clock::duration limit,
                           std::optional<Clock::time_point> probed) const;

  // progress_engine_faults.cpp
  /// `reason` goes to the other ranks.
  void fail_job(const std::string& text, const std::string& reason, bool is_timeout);
  void fail_job_here(const std::string& reason);
  void check_links();
  void leave(Lock& lock);
  /// Returns the error if some rank does not answer.
  std::exception_ptr stop_threads(Lock& lock);

  const int rank_;
  const int size_;
  const Clock::duration timeout_;
  const bool survives_losses_;
  const int fork_depth_ = fork_depth();

  std::mutex mutex_;
  std::unique_ptr<Wire> wire_;
  const bool is_polled_;
  Mailbox mailbox_;
  std::map<std::uint64_t, OperationPointer> pending_;
  std::uint64_t last_number_ = 0;
  /// Persistent receives that have a message.
  std::deque<OperationPointer> due_;
  Clock::time_point last_start_;
  std::vector<Status> statuses_;

  /// By context.
  std::map<std::uint64_t, TaskQueue> queues_;
  std::deque<TaskQueue*> ready_queues_;
  std::condition_variable has_tasks_;
  std::size_t idle_workers_ = 0;
  /// By peer and context: how many tasks a rank that is about to leave has done.
  std::map<int, std::map<std::uint64_t, std::uint64_t>> task_counts_;

  std::exception_ptr failure_;
  std::string failure_text_;
  bool is_leaving_ = false;
  bool has_left_ = false;
  bool is_stopping_ = false;
  std::once_flag closing_;
  std::condition_variable is_ending_;
  std::thread progress_thread_;
  std::deque<Thread> readers_;
  std::deque<Thread> workers_;
};

}  // namespace holdall::detail
