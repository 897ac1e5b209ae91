#include "cli/interruption.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace holdall::cli {
namespace {

std::atomic<int> first_signal = 0;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant, so nothing runs
constinit std::atomic<std::chrono::steady_clock::time_point> first_signal_time;

void end_by(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// A rank may get Ctrl-C from the terminal, and again from its launcher.
void note_signal(int number) {
  const auto now = std::chrono::steady_clock::now();
  if (first_signal == 0) {
    first_signal_time = now;
    first_signal = number;
  } else if (now - first_signal_time.load() > std::chrono::seconds(1)) {
    end_by(number);
  }
}

}  // namespace

ProgressHandler stopping_on_signal(ProgressHandler show) {
  return [show = std::move(show), is_catching = false](const Progress& progress) mutable {
    if (show) show(progress);
    if (!is_catching && progress.stage.starts_with("epoch")) {
      is_catching = true;
      for (const int number : {SIGINT, SIGTERM}) {
        if (std::signal(number, note_signal) == SIG_IGN) std::signal(number, SIG_IGN);
      }
    }
    if (first_signal != 0) throw Interrupted();
  };
}

void end_by_its_signal() { end_by(first_signal); }

}  // namespace holdall::cli
