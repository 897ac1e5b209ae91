// Internal: threads that move messages beside the program's own work.
#pragma once

#include <sched.h>

namespace holdall::detail {

/// While it lives, the threads that this one starts take no core from a running thread when they wake.
/// With all cores busy they would stop one that holds a connection's lock, and Gloo would spin on that lock.
class PoliteThreads {
 public:
  PoliteThreads() : was_usual_(sched_getscheduler(0) == SCHED_OTHER) { set(SCHED_BATCH); }
  ~PoliteThreads() { set(SCHED_OTHER); }
  PoliteThreads(const PoliteThreads&) = delete;
  PoliteThreads& operator=(const PoliteThreads&) = delete;

 private:
  void set(int policy) const {
    const sched_param none{};
    if (was_usual_) sched_setscheduler(0, policy, &none);
  }

  bool was_usual_;
};

}  // namespace holdall::detail
