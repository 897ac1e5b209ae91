// Letting a run save a checkpoint before Ctrl-C or SIGTERM ends it.
#pragma once

#include "holdall/base/error.h"
#include "holdall/data/progress.h"

namespace holdall::cli {

struct Interrupted : Error {
  Interrupted() : Error("it was interrupted") {}
};

/// From the first training step on, the handler throws Interrupted once a signal has come. A second signal, a
/// second or more later, ends the process at once.
ProgressHandler stopping_on_signal(ProgressHandler show);

/// Ends the process as that signal would have.
void end_by_its_signal();

}  // namespace holdall::cli
