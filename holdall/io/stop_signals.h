// Internal: letting work be saved before a signal ends the process.
#pragma once

#include <array>
#include <csignal>

#include "holdall/base/error.h"

namespace holdall::detail {

/// Those by which terminals, schedulers and containers ask a process to end.
inline constexpr std::array kStopSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                            SIGUSR2, SIGALRM, SIGXCPU, SIGPWR};

struct Interrupted : Error {
  Interrupted() : Error("it was interrupted") {}
};

/// While any lives, it handles those of the signals that the program has left to their default. They still
/// end the process at once, also one with the id 1, until some work is worth saving.
class StopSignals {
 public:
  StopSignals();
  /// The last one to go ends the process as the signal would have, if one has come.
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  /// From now on a signal is only noted. Another, a second or more later, ends the process at once.
  static void defer();
  static bool has_come();
  /// For a program whose work is done, and which is about to end anyway.
  static void forget();
};

}  // namespace holdall::detail
