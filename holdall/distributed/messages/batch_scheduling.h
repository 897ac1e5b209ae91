// Internal: threads that move messages beside the program's own work.
#pragma once

#include <sched.h>

namespace holdall::detail {

/// While it lives, the threads that this one starts run under SCHED_BATCH, and so do not preempt a running
/// thread when they wake. With all cores busy they would stop one that holds a connection's lock, and Gloo
/// would spin on that lock. The price is that they wait for another process's whole time slice. That suits
/// ranks that own their cores and work in step, but not a job that answers calls as they come.
class BatchScheduling {
 public:
  explicit BatchScheduling(bool is_wanted = true)
      : was_usual_(is_wanted && sched_getscheduler(0) == SCHED_OTHER) {
    set(SCHED_BATCH);
  }
  ~BatchScheduling() { set(SCHED_OTHER); }
  BatchScheduling(const BatchScheduling&) = delete;
  BatchScheduling& operator=(const BatchScheduling&) = delete;

 private:
  void set(int policy) const {
    const sched_param none{};
    if (was_usual_) sched_setscheduler(0, policy, &none);
  }

  bool was_usual_;
};

}  // namespace holdall::detail
