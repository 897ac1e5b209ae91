#include "python/bindings/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace holdall::python {
namespace {

// It rises only under the GIL, which a forking thread holds.
std::atomic<int> locking_threads{0};
thread_local Messages* kept_messages = nullptr;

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

PyThreadState* begin_locking_work(Messages& messages) {
  ++locking_threads;
  kept_messages = &messages;
  return PyEval_SaveThread();
}

}  // namespace

void wait_for_exit() {
  while (true) pause();
}

WithoutGil::~WithoutGil() { take_gil(state_); }

LockingWork::LockingWork(Messages& messages) : state_(begin_locking_work(messages)) {}

LockingWork::~LockingWork() {
  kept_messages = nullptr;
  --locking_threads;
  take_gil(state_);
}

Messages* LockingWork::messages() { return kept_messages; }

}  // namespace holdall::python
