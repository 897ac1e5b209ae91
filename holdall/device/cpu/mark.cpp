#include "holdall/device/cpu/mark.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <utility>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

thread_local void (*check_interrupt)() = nullptr;

}  // namespace

void Mark::refuse_own_thread() const {
  if (reached_by() == std::this_thread::get_id())
    fail<Error>("work on a stream cannot wait for that stream, which waits for the work");
}

void LocalMark::reach(const std::shared_ptr<const Failure>& failure) {
  time_ = std::chrono::steady_clock::now();
  failure_ = failure;
  if (state_.exchange(kReached) == kAwaited) wake_sleepers(state_);
}

bool LocalMark::sleep_until_reached(Timeout timeout) const {
  const auto start = std::chrono::steady_clock::now();
  while (!is_reached()) {
    if (fork_depth_ != fork_depth())
      fail<Error>("this work stayed with the parent of this forked process; use an interprocess event");
    refuse_own_thread();
    const auto left = timeout ? *timeout - (std::chrono::steady_clock::now() - start) : std::chrono::hours(1);
    if (left.count() <= 0) return false;
    std::uint32_t expected = kPending;
    state_.compare_exchange_strong(expected, kAwaited);
    sleep_while(state_, kAwaited, left);
  }
  return true;
}

bool LocalMark::await(Timeout timeout) const {
  if (!sleep_until_reached(timeout)) return false;
  if (!failure_) return true;
  failure_->was_thrown = true;
  std::rethrow_exception(failure_->error);
}

InterruptScope::InterruptScope(void (*check)()) : outer_(std::exchange(check_interrupt, check)) {}

InterruptScope::~InterruptScope() { check_interrupt = outer_; }

void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                 std::chrono::nanoseconds limit) {
  if (check_interrupt != nullptr)
    limit = std::min<std::chrono::nanoseconds>(limit, std::chrono::milliseconds(100));
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec time{seconds.count(), (limit - seconds).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &time, nullptr, 0);
  if (check_interrupt != nullptr && word == value) check_interrupt();
}

void wake_sleepers(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace holdall::detail
