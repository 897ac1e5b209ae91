// Internal.
#pragma once

#include <csignal>

namespace holdall::detail {

/// While one lives, this thread's writes to a closed pipe or past the file size limit fail with an error,
/// where they would end the process.
class QuietSignals {
 public:
  QuietSignals() {
    sigemptyset(&quiet_);
    for (const int number : {SIGPIPE, SIGXFSZ}) sigaddset(&quiet_, number);
    pthread_sigmask(SIG_BLOCK, &quiet_, &before_);
  }

  ~QuietSignals() {
    const timespec no_wait{};
    while (sigtimedwait(&quiet_, nullptr, &no_wait) > 0) continue;
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  QuietSignals(const QuietSignals&) = delete;
  QuietSignals& operator=(const QuietSignals&) = delete;

 private:
  sigset_t quiet_{};
  sigset_t before_{};
};

}  // namespace holdall::detail
