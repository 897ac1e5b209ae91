// The operator as Python's threads share it.
#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "holdall/base/parallel.h"
#include "holdall/embedding/embedding_tables.h"
#include "python/bindings/gil.h"
#include "python/bindings/output_pool.h"

namespace holdall::python {

/// C++ owns the observer, so that letting go of it never needs the GIL.
struct SharedObserver {
  std::shared_ptr<Observer> observer;
};

/// Empty for None.
IndexSpan to_indices(const Readable& array);

struct SharedLookup {
  Lookup lookup;
  std::mutex mutex;
  /// A copy that can be read without the lock.
  std::atomic<std::int64_t> violations = 0;
};

/// Work runs without the GIL, under a lock.
class SharedOperator {
 public:
  explicit SharedOperator(EmbeddingTables tables) : tables_(std::move(tables)) {}
  SharedOperator(const SharedOperator&) = delete;
  SharedOperator& operator=(const SharedOperator&) = delete;
  ~SharedOperator();

  /// For what never changes: the tables' shapes and the options.
  const EmbeddingTables& fixed() const { return tables_; }

  /// Runs `body(tables)` beside other readers. `threads` is the host's thread count, or 0.
  template <class Body>
  void read(const Body& body, int threads = 0) const {
    run<std::shared_lock<std::shared_mutex>>([&] { body(tables_); }, threads);
  }

  template <class Body>
  void write(const Body& body, int threads = 0) {
    run<std::unique_lock<std::shared_mutex>>([&] { body(tables_); }, threads);
  }

  OutputPool outputs;
  /// Keeps borrowed memory alive. It changes only inside `write`.
  std::vector<Writable> borrowed;

 private:
  template <class Lock, class Body>
  void run(const Body& body, int threads) const {
    run_locking([&] {
      std::unique_lock turn(turnstile_);
      const Lock lock(mutex_);
      turn.unlock();
      const detail::HostThreadsScope scope(threads);
      body();
    });
  }

  EmbeddingTables tables_;
  /// A waiting writer holds this, or a steady flow of readers would keep it out.
  mutable std::mutex turnstile_;
  mutable std::shared_mutex mutex_;
};

}  // namespace holdall::python
