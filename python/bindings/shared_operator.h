// The operator as Python's threads share it.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "holdall/base/parallel.h"
#include "holdall/embedding/embedding_tables.h"
#include "python/bindings/output_pool.h"

namespace holdall::python {

struct SharedLookup {
  Lookup lookup;
  std::mutex mutex;
};

/// Work runs without the GIL. Locks are taken only after it is released, as their holder may need it to log.
class SharedOperator {
 public:
  explicit SharedOperator(EmbeddingTables tables) : tables_(std::move(tables)) {}

  /// For what never changes: the tables' shapes and the options.
  const EmbeddingTables& fixed() const { return tables_; }

  /// Runs `body(tables)` beside other readers. `threads` is the host's thread count, or 0.
  template <class Body>
  auto read(const Body& body, int threads = 0) const {
    const nb::gil_scoped_release released;
    const std::shared_lock lock(mutex_);
    const detail::HostThreadsScope scope(threads);
    return body(tables_);
  }

  template <class Body>
  auto write(const Body& body, int threads = 0) {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(mutex_);
    const detail::HostThreadsScope scope(threads);
    return body(tables_);
  }

  OutputPool outputs;
  /// Keeps borrowed memory alive. It changes only inside `write`.
  std::vector<Writable> borrowed;

 private:
  EmbeddingTables tables_;
  mutable std::shared_mutex mutex_;
};

}  // namespace holdall::python
