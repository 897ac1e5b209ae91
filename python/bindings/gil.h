// Giving up and taking the GIL, safely beside the interpreter's end and beside fork.
#pragma once

#include <cxxabi.h>

#include <functional>
#include <memory>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/base/sleep.h"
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

/// A reference to a Python object that any thread may drop, with or without the GIL or a lock.
using HeldObject = std::shared_ptr<PyObject>;
HeldObject hold(nb::handle object);

/// Raises what Python's signal handlers raise, such as KeyboardInterrupt. It takes the GIL.
void check_signals();

/// For work that waits for other ranks: it runs without the GIL, and Ctrl-C can end it.
struct Waiting {
  WithoutGil released;
  detail::InterruptScope interruptible{check_signals};
};

/// An exception from Python on its way through C++. Unlike nanobind's, it may be raised several times.
class PythonFailure : public Error {
 public:
  explicit PythonFailure(const nb::python_error& error)
      : Error(error.what()), exception(hold(error.value())) {}

  HeldObject exception;
};

/// Runs `call` with the GIL: now, or if this thread has a Postponement, when that says so.
void call_python(std::function<void()> call);

/// Gathers this thread's calls of Python while it holds locks. Waiting for the GIL under one could deadlock.
class Postponement {
 public:
  Postponement();
  ~Postponement();
  Postponement(const Postponement&) = delete;
  Postponement& operator=(const Postponement&) = delete;

  /// Makes the calls that this thread has postponed, if any.
  static void catch_up();

 private:
  friend void call_python(std::function<void()> call);
  std::vector<std::function<void()>> calls_;
  Postponement* outer_;
};

/// Short work without the GIL, which may hold locks. A fork waits for it, so that no child inherits a held
/// lock. So it must not need the GIL.
class LockingWork {
 public:
  LockingWork();
  ~LockingWork();
  LockingWork(const LockingWork&) = delete;
  LockingWork& operator=(const LockingWork&) = delete;

 private:
  PyThreadState* state_;
};

/// Runs `body` as LockingWork, and then its calls of Python.
template <class Body>
void run_locking(const Body& body) {
  const Postponement postponement;
  {
    const LockingWork work;
    body();
  }
  Postponement::catch_up();
}

}  // namespace holdall::python
