#include "holdall/io/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>

namespace holdall::detail {
namespace {

std::mutex stop_scopes_mutex;
int stop_scopes = 0;
// A forked child inherits the handler, and has no work to save.
std::atomic<pid_t> deferring_process = 0;
std::atomic<int> first_stop_signal = 0;
std::atomic<std::chrono::steady_clock::rep> first_stop_time = 0;

[[noreturn]] void end_by_signal(int number) {
  std::signal(number, SIG_DFL);
  sigset_t own;
  sigemptyset(&own);
  sigaddset(&own, number);
  pthread_sigmask(SIG_UNBLOCK, &own, nullptr);
  std::raise(number);
  // A container's first process survives that.
  _exit(128 + number);
}

void note_stop_signal(int number) {
  if (deferring_process != getpid()) end_by_signal(number);
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  if (first_stop_signal == 0) {
    first_stop_time = now.count();
    first_stop_signal = number;
    return;
  }
  // A rank may get Ctrl-C from the terminal and again from its launcher, and SIGXCPU comes every second.
  if (number != SIGXCPU && now - decltype(now)(first_stop_time) > std::chrono::seconds(1))
    end_by_signal(number);
}

void replace_stop_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kStopSignals) {
    struct sigaction current{};
    if (sigaction(number, nullptr, &current) == 0 && current.sa_handler == from) std::signal(number, to);
  }
}

}  // namespace

StopSignals::StopSignals() {
  const std::scoped_lock lock(stop_scopes_mutex);
  if (stop_scopes++ == 0) replace_stop_handlers(SIG_DFL, note_stop_signal);
}

StopSignals::~StopSignals() {
  const std::scoped_lock lock(stop_scopes_mutex);
  if (--stop_scopes != 0) return;
  deferring_process = 0;
  if (first_stop_signal != 0) end_by_signal(first_stop_signal);
  replace_stop_handlers(note_stop_signal, SIG_DFL);
}

void StopSignals::defer() {
  const std::scoped_lock lock(stop_scopes_mutex);
  if (stop_scopes != 0) deferring_process = getpid();
}

bool StopSignals::has_come() { return first_stop_signal != 0; }

void StopSignals::forget() { first_stop_signal = 0; }

}  // namespace holdall::detail
