// Internal: starting the ranks of a job on this machine.
#pragma once

#include <span>
#include <string>

namespace holdall::detail {

/// Runs `command` once for each rank, with torchrun's variables; port 0 takes a free one. Each line of their
/// standard error gets the rank as a prefix. If one fails, the others are stopped. With `binds`, each rank
/// gets its own cores if they divide evenly.
/// Returns the exit status: 0, the highest of the ranks that failed by themselves, or 128 plus a signal.
int launch(std::span<const std::string> command, int ranks, int port, bool binds);

}  // namespace holdall::detail
