#include "python/bindings/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>

namespace holdall::python {
namespace {

// It rises only under the GIL, which a forking thread holds.
std::atomic<int> locking_threads{0};
thread_local Postponement* innermost_postponement = nullptr;

void wait_for_locking_work() {
  while (locking_threads != 0) usleep(100);
}

[[maybe_unused]] const int kForkHandler = pthread_atfork(wait_for_locking_work, nullptr, nullptr);

void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
}

PyThreadState* begin_locking_work() {
  ++locking_threads;
  return PyEval_SaveThread();
}

// References that were dropped without the GIL. Waiting for it under a lock could deadlock.
struct Dropped {
  PyObject* object;
  Dropped* next;
};
std::atomic<Dropped*> dropped{nullptr};

int release_dropped(void*) {
  for (Dropped* item = dropped.exchange(nullptr); item != nullptr;) {
    const std::unique_ptr<Dropped> owned(std::exchange(item, item->next));
    Py_DECREF(owned->object);
  }
  return 0;
}

void drop(PyObject* object) {
  if (Py_IsInitialized() == 0) return;
  if (PyGILState_Check() != 0) return Py_DECREF(object);
  auto* item = new Dropped{object, nullptr};
  Dropped* previous = dropped;
  do {
    item->next = previous;
  } while (!dropped.compare_exchange_weak(previous, item));
  if (previous == nullptr) Py_AddPendingCall(release_dropped, nullptr);
}

}  // namespace

void wait_for_exit() {
  while (true) pause();
}

WithoutGil::~WithoutGil() { take_gil(state_); }

LockingWork::LockingWork() : state_(begin_locking_work()) {}

LockingWork::~LockingWork() {
  --locking_threads;
  take_gil(state_);
}

void call_python(std::function<void()> call) {
  if (innermost_postponement == nullptr) return with_gil(call);
  innermost_postponement->calls_.push_back(std::move(call));
}

Postponement::Postponement() : outer_(std::exchange(innermost_postponement, this)) {}

Postponement::~Postponement() { innermost_postponement = outer_; }

void Postponement::catch_up() {
  // The calls may lead to more.
  while (innermost_postponement != nullptr && !innermost_postponement->calls_.empty()) {
    with_gil([] {
      for (const auto& call : std::exchange(innermost_postponement->calls_, {})) call();
    });
  }
}

HeldObject hold(nb::handle object) {
  release_dropped(nullptr);
  return {object.inc_ref().ptr(), drop};
}

void check_signals() {
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace holdall::python
