// Internal: preparing the next batches during this one.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/example_store.h"
#include "holdall/device/event.h"

namespace holdall::detail {

/// One of several trainers' part of the examples: it takes every `trainers`-th, from `index` on, and gets
/// batches of the full size.
struct BatchShare {
  std::size_t index = 0;
  std::size_t trainers = 1;
};

/// Reads and shuffles examples on a stream, and gives them as batches in the order that `examples` has.
class BatchPrefetcher {
 public:
  /// Gets a batch and the number of examples before it, on the thread that has just assembled it.
  using Adjust = std::function<void(ExampleBatch&, std::int64_t)>;

  BatchPrefetcher(ExampleStream examples, const Encoder& encoder, std::size_t batch_size, BatchShare share,
                  Adjust adjust);

  /// Null at the end. The caller may swap the batch with another, until the next call.
  ExampleBatch* next();

 private:
  void request();
  void assemble();

  ExampleStream examples_;
  const Encoder& encoder_;
  std::size_t batch_size_;
  BatchShare share_;
  Adjust adjust_;
  /// The stream would take a core from a team of threads, whose others then wait. So a team assembles.
  bool stream_assembles_;
  /// Of the coming group of batches.
  Examples fetched_;
  std::int64_t before_fetched_ = 0;
  std::vector<ExampleBatch> coming_;
  std::vector<ExampleBatch> current_;
  std::size_t filled_ = 0;
  std::size_t taken_ = 0;
  Event ready_{{.blocking = true}, "cpu"};
  /// Last, so that it finishes before the rest goes.
  Stream stream_;
};

}  // namespace holdall::detail
