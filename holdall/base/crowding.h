// Internal: telling when other work wants the cores that OpenMP's threads spin on.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "holdall/base/core_time.h"

namespace holdall::detail {

/// Follows one thread. It is crowded once it has queued for much longer than a short job of another program
/// would make it, and for more than a quarter of the time that it ran.
class CrowdingGauge {
 public:
  static constexpr std::chrono::nanoseconds kMostExcess = std::chrono::milliseconds(8);

  /// Takes the thread's totals. The first reading in each `period` is only the start for the next ones.
  bool is_crowded(const CoreTime& total, int period);

 private:
  int period_ = -1;
  CoreTime last_;
  std::chrono::nanoseconds excess_{};
};

/// The times in which OpenMP's threads are left asleep. Any thread may use it.
class RestSchedule {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr std::chrono::milliseconds kShortestRest{250};
  static constexpr std::chrono::milliseconds kLongestRest{4000};

  bool is_resting(Time now) const { return now < end_.load(); }
  int rests_begun() const { return begun_; }

  /// Does nothing during a rest. A rest that follows closely on the last is twice as long.
  void begin_rest(Time now);

 private:
  std::atomic<Time> end_{Time::min()};
  std::atomic<int> begun_{0};
  std::chrono::milliseconds length_{};
  std::mutex mutex_;
};

}  // namespace holdall::detail
