// Internal: sleeping until another thread says so, in a way that Ctrl-C can end.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace holdall::detail {

/// While one lives, this thread's waits call `check` ten times a second, which may end them by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  void (*outer_)();
};

/// For long work without waits: calls this thread's `check`, if it has one.
void check_interrupt();

/// Sleeps while `word` is `value`, for at most `limit`, and may wake early. It works across processes and
/// with a time limit, which `std::atomic::wait` does not.
void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value, std::chrono::nanoseconds limit);
void wake_sleepers(const std::atomic<std::uint32_t>& word);

inline std::chrono::nanoseconds to_nanoseconds(double seconds) {
  return std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

inline void pause_for(std::chrono::nanoseconds time) { sleep_while(std::atomic<std::uint32_t>(0), 0, time); }

}  // namespace holdall::detail
