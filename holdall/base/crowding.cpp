#include "holdall/base/crowding.h"

#include <algorithm>
#include <utility>

namespace holdall::detail {

bool CrowdingGauge::is_crowded(const CoreTime& total, int period) {
  const CoreTime last = std::exchange(last_, total);
  if (std::exchange(period_, period) != period) {
    excess_ = {};
  } else {
    excess_ += (total.queued - last.queued) - (total.running - last.running) / 4;
    excess_ = std::max(excess_, std::chrono::nanoseconds::zero());
  }
  return excess_ > kMostExcess;
}

void RestSchedule::begin_rest(Time now) {
  const std::scoped_lock lock(mutex_);
  if (is_resting(now)) return;
  const bool follows_closely = now < end_.load() + std::max(length_ / 2, kShortestRest);
  length_ = follows_closely ? std::min(2 * length_, kLongestRest) : kShortestRest;
  end_ = now + length_;
  ++begun_;
}

}  // namespace holdall::detail
