#include "holdall/base/sleep.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <utility>

namespace holdall::detail {
namespace {

thread_local void (*interrupt_check)() = nullptr;

}  // namespace

InterruptScope::InterruptScope(void (*check)()) : outer_(std::exchange(interrupt_check, check)) {}

InterruptScope::~InterruptScope() { interrupt_check = outer_; }

void check_interrupt() {
  if (interrupt_check != nullptr) interrupt_check();
}

void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                 std::chrono::nanoseconds limit) {
  if (interrupt_check != nullptr)
    limit = std::min<std::chrono::nanoseconds>(limit, std::chrono::milliseconds(100));
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec time{seconds.count(), (limit - seconds).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &time, nullptr, 0);
  if (word == value) check_interrupt();
}

void wake_sleepers(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace holdall::detail
