// Giving up and taking the GIL, safely beside the interpreter's end and beside fork.
#pragma once

#include <cxxabi.h>

#include <string>
#include <utility>
#include <vector>

#include "holdall/base/log.h"
#include "python/bindings/bindings.h"

namespace holdall::python {

/// Python ends a daemon thread that asks for the GIL during shutdown by unwinding it, which aborts the
/// process at the first destructor. Such a thread waits here for the process to end instead.
[[noreturn]] void wait_for_exit();

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

template <class Body>
void with_gil(const Body& body) {
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    body();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  } catch (...) {
    PyGILState_Release(state);
    throw;
  }
  PyGILState_Release(state);
}

using Messages = std::vector<std::pair<LogLevel, std::string>>;

/// Short work without the GIL, which may hold locks. A fork waits for it, so that no child inherits a held
/// lock. So it must not need the GIL, and what it logs goes to `messages`, for the caller to log afterwards.
class LockingWork {
 public:
  explicit LockingWork(Messages& messages);
  ~LockingWork();
  LockingWork(const LockingWork&) = delete;
  LockingWork& operator=(const LockingWork&) = delete;

  /// Those of this thread's work, or null.
  static Messages* messages();

 private:
  PyThreadState* state_;
};

}  // namespace holdall::python
