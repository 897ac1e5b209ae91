#include "holdall/base/parallel.h"

#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <vector>

#include "holdall/base/cgroup.h"
#include "holdall/base/fail.h"
#include "holdall/base/fork.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/memory.h"
#include "holdall/base/team.h"

namespace holdall {
namespace {

std::atomic<int> chosen_threads{0};
thread_local int host_threads = 0;
thread_local detail::TaskReplay* task_replay = nullptr;
thread_local bool is_sharing_tasks = false;

int ranks_on_this_machine() {
  try {
    return std::max(1, detail::local_world_size().value_or(1));
  } catch (const ValueError&) {
    // Whatever needs the rank reports the bad variable.
    return 1;
  }
}

int default_threads() {
  if (const char* text = std::getenv("OMP_NUM_THREADS")) {
    const long threads = std::strtol(text, nullptr, 10);
    if (threads > 0) return static_cast<int>(std::min<long>(threads, kMaxThreads));
  }
  std::int64_t threads = omp_get_num_procs();
  const std::int64_t sharers = ranks_on_this_machine();
  // A launcher that binds each rank to its own cores has shared them out already.
  threads = std::min(threads, sysconf(_SC_NPROCESSORS_ONLN) / sharers);
  // A container may see every core of its host and be allowed the time of a few.
  if (const auto cores = detail::cgroup_quota_cores()) threads = std::min(threads, *cores / sharers);
  return static_cast<int>(std::clamp<std::int64_t>(threads, 1, kMaxThreads));
}

}  // namespace

void set_num_threads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    detail::fail("the thread count must be from 0 to {}, not {}", kMaxThreads, threads);
  }
  chosen_threads = threads;
}

int get_num_threads() {
  static const int default_count = default_threads();
  if (detail::fork_depth() != 0) return 1;
  const int chosen = chosen_threads;
  if (host_threads > 0) return std::min(host_threads, chosen == 0 ? kMaxThreads : chosen);
  return chosen == 0 ? default_count : chosen;
}

namespace detail {
namespace {

// The tasks of one call, which any number of threads take in order.
class SharedTasks final : public SharedWork {
 public:
  SharedTasks(std::int64_t count, TaskFunction function, const void* body)
      : count_(count), function_(function), body_(body), failed_task_(count) {}

  void run(int worker) noexcept override {
    is_sharing_tasks = true;
    for (std::int64_t task = next_++; task < count_; task = next_++) {
      try {
        function_(body_, task, worker);
      } catch (...) {
        note_failure(task);
      }
    }
    is_sharing_tasks = false;
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void note_failure(std::int64_t task) {
    next_ = count_;
    const std::scoped_lock lock(failure_mutex_);
    if (task < failed_task_) {
      failed_task_ = task;
      failure_ = std::current_exception();
    }
  }

  alignas(kCacheLine) std::atomic<std::int64_t> next_{0};
  alignas(kCacheLine) std::int64_t count_;
  TaskFunction function_;
  const void* body_;
  std::int64_t failed_task_;
  std::exception_ptr failure_;
  std::mutex failure_mutex_;
};

}  // namespace

void run_tasks(std::int64_t tasks, int threads, TaskFunction function, const void* body) {
  if (threads <= 1 || tasks <= 1 || is_sharing_tasks || omp_in_parallel() != 0 || fork_depth() != 0) {
    for (std::int64_t task = 0; task < tasks; ++task) function(body, task, 0);
    return;
  }
  if (task_replay != nullptr) return task_replay->run(tasks, threads, function, body);
  SharedTasks shared(tasks, function, body);
  run_on_team(shared, threads, tasks, host_threads > 0);
  shared.rethrow_failure();
}

HostThreadsScope::HostThreadsScope(int threads) : previous_(host_threads) {
  if (threads > 0) host_threads = threads;
}

HostThreadsScope::~HostThreadsScope() { host_threads = previous_; }

TaskReplay::TaskReplay() { task_replay = this; }

TaskReplay::~TaskReplay() { task_replay = nullptr; }

void TaskReplay::run(std::int64_t tasks, int threads, TaskFunction function, const void* body) {
  const auto seconds_since = [](auto start) {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const auto began = std::chrono::steady_clock::now();
  std::vector<double> busy(threads);
  for (std::int64_t task = 0; task < tasks; ++task) {
    const auto start = std::chrono::steady_clock::now();
    function(body, task, 0);
    const double seconds = seconds_since(start);
    *std::ranges::min_element(busy) += seconds;
  }
  longest_seconds += std::ranges::max(busy);
  task_seconds += seconds_since(began);
}

}  // namespace detail
}  // namespace holdall
