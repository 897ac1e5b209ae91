// Internal: threads that help another with its work, and that keep no core from other programs.
#pragma once

namespace holdall::detail {

/// Work that any number of threads can share, and that any one of them can finish.
class SharedWork {
 public:
  /// Returns when nothing is left to begin.
  virtual void run(int worker) noexcept = 0;

 protected:
  ~SharedWork() = default;
};

/// Calls `work.run(0)`, and meanwhile offers the work to workers 1 to `threads - 1`. It waits only for those
/// that have begun by then, so a worker without a core holds nothing up. Idle workers soon sleep. Each
/// calling thread has its own, which end with it. It must not be called from inside `work`, nor in a forked
/// child.
void run_on_worker_pool(SharedWork& work, int threads);

}  // namespace holdall::detail
