// Internal: the one place where Holdall starts threads for computing.
#pragma once

#include <algorithm>
#include <cstdint>

#include "holdall/base/threads.h"

namespace holdall::detail {

using TaskFunction = void (*)(const void* body, std::int64_t task, int worker);
void run_tasks(std::int64_t tasks, int threads, TaskFunction function, const void* body);

/// Calls `body(task, worker)` for each task in [0, tasks), with `worker` in [0, threads). Free workers
/// take tasks in order. If tasks throw, the lowest one's exception is rethrown, whatever the timing.
template <class Body>
void parallel_for(std::int64_t tasks, int threads, const Body& body) {
  run_tasks(
      tasks, threads,
      [](const void* erased, std::int64_t task, int worker) {
        (*static_cast<const Body*>(erased))(task, worker);
      },
      &body);
}

/// Calls `body(task)` for each task, on the process's thread count.
template <class Body>
void parallel_for(std::int64_t tasks, const Body& body) {
  parallel_for(tasks, get_num_threads(), [&](std::int64_t task, int) { body(task); });
}

/// Calls `body(begin, end)` on pieces of [0, count) that hold `grain` items, the last one fewer.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t grain, const Body& body) {
  parallel_for((count + grain - 1) / grain,
               [&](std::int64_t task) { body(task * grain, std::min(count, (task + 1) * grain)); });
}

/// While one lives, work that this thread starts uses `threads` threads, or fewer if `set_num_threads` says
/// so. A host such as PyTorch keeps its own team size this way. 0 changes nothing.
class HostThreadsScope {
 public:
  explicit HostThreadsScope(int threads);
  ~HostThreadsScope();
  HostThreadsScope(const HostThreadsScope&) = delete;
  HostThreadsScope& operator=(const HostThreadsScope&) = delete;

 private:
  int previous_;
};

/// For benchmarks. While one lives, this thread runs its tasks itself, and works out how long the workers
/// would have taken if each were as fast.
class TaskReplay {
 public:
  TaskReplay();
  ~TaskReplay();
  TaskReplay(const TaskReplay&) = delete;
  TaskReplay& operator=(const TaskReplay&) = delete;

  void run(std::int64_t tasks, int threads, TaskFunction function, const void* body);

  /// Of all tasks that several workers would have shared, and of the busiest worker in each call.
  double task_seconds = 0;
  double longest_seconds = 0;
};

}  // namespace holdall::detail
