#include "holdall/base/worker_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include "holdall/base/fork.h"
#include "holdall/base/memory.h"

namespace holdall::detail {
namespace {

// About what it costs to sleep and be woken.
constexpr std::chrono::microseconds kLongestSpin{30};

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class alignas(kCacheLine) PoolWorker {
 public:
  explicit PoolWorker(int index) : thread_([this, index] { serve(index); }) {}
  ~PoolWorker() {
    set(kEnded);
    thread_.join();
  }

  void offer(SharedWork& work) {
    work_ = &work;
    set(kOffered);
  }

  void withdraw_offer() {
    std::uint32_t offered = kOffered;
    state_.compare_exchange_strong(offered, kIdle);
  }

  void wait_until_idle() { wait_while(kWorking); }

 private:
  static constexpr std::uint32_t kIdle = 0;
  static constexpr std::uint32_t kOffered = 1;
  static constexpr std::uint32_t kWorking = 2;
  static constexpr std::uint32_t kEnded = 3;
  // Added to kIdle while the worker sleeps, and to kWorking while the caller does.
  static constexpr std::uint32_t kSleeper = 4;

  void serve(int index) {
    pthread_setname_np(pthread_self(), "holdall-worker");
    while (true) {
      wait_while(kIdle);
      std::uint32_t state = kOffered;
      if (state_.compare_exchange_strong(state, kWorking)) {
        work_->run(index);
        set(kIdle);
      } else if (state == kEnded) {
        return;
      }
    }
  }

  void set(std::uint32_t state) {
    if ((state_.exchange(state) & kSleeper) != 0) futex(FUTEX_WAKE_PRIVATE, 1);
  }

  // `sleep_while` will not do: an interrupt would leave the workers with the caller's dead stack.
  void wait_while(std::uint32_t state) {
    const auto spin_end = std::chrono::steady_clock::now() + kLongestSpin;
    while ((state_ & ~kSleeper) == state) {
      if (std::chrono::steady_clock::now() < spin_end) {
        relax_core();
      } else {
        std::uint32_t expected = state;
        state_.compare_exchange_strong(expected, state | kSleeper);
        futex(FUTEX_WAIT_PRIVATE, state | kSleeper);
      }
    }
  }

  void futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> state_{kIdle};
  SharedWork* work_ = nullptr;
  std::thread thread_;
};

// The destructors of other objects may compute after the pool's has run.
thread_local bool has_pool_ended = false;

class WorkerPool {
 public:
  ~WorkerPool() {
    has_pool_ended = true;
    if (fork_depth() == fork_depth_) return;
    // A forked child has no such threads to join.
    for (auto& worker : workers_) std::ignore = worker.release();
  }

  // There are fewer than `count` where the system refuses more threads.
  std::span<const std::unique_ptr<PoolWorker>> workers(std::size_t count) {
    try {
      while (workers_.size() < count)
        workers_.push_back(std::make_unique<PoolWorker>(static_cast<int>(workers_.size()) + 1));
    } catch (const std::system_error&) {
      return workers_;
    }
    return std::span(workers_).first(count);
  }

 private:
  int fork_depth_ = fork_depth();
  std::vector<std::unique_ptr<PoolWorker>> workers_;
};

}  // namespace

void run_on_worker_pool(SharedWork& work, int threads) {
  if (has_pool_ended) return work.run(0);
  thread_local WorkerPool pool;
  const auto workers = pool.workers(threads - 1);
  for (const auto& worker : workers) worker->offer(work);
  work.run(0);
  for (const auto& worker : workers) worker->withdraw_offer();
  for (const auto& worker : workers) worker->wait_until_idle();
}

}  // namespace holdall::detail
