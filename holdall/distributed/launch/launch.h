// Internal: starting the ranks of a job on this machine.
#pragma once

#include <span>
#include <string>

namespace holdall::detail {

struct LaunchOptions {
  int ranks = 1;
  /// 0 takes a free one.
  int port = 0;
  /// Each rank gets its own cores if they divide evenly.
  bool binds = true;
  /// If one rank fails, the others are not stopped.
  bool keeps_going = false;
};

/// Runs `command` once for each rank, with torchrun's variables. Each line of their standard error gets the
/// rank as a prefix.
/// Returns the exit status: 0, the highest of the ranks that failed by themselves, 1 if their output
/// cannot be written, or 128 plus a signal.
int launch(std::span<const std::string> command, const LaunchOptions& options);

}  // namespace holdall::detail
