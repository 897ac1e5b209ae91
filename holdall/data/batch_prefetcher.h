// Internal: preparing the next batches during this one.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "holdall/data/examples.h"
#include "holdall/device/event.h"

namespace holdall::detail {

/// One of several trainers' part of the examples: it takes every `trainers`-th, from `index` on.
struct BatchShare {
  std::size_t index = 0;
  std::size_t trainers = 1;
  /// Each trainer gets a batch of the full size, where otherwise they split one.
  bool is_whole_batch = false;
};

/// Reads, shuffles and assembles batches on a stream, in the order that `examples` gives them.
class BatchPrefetcher {
 public:
  BatchPrefetcher(ExampleStream examples, std::span<const Feature> features, std::size_t batch_size,
                  BatchShare share = {});

  /// Null at the end. The caller may swap the batch with another, until the next call.
  ExampleBatch* next();

 private:
  struct Group {
    std::vector<ExampleBatch> batches;
    std::size_t filled = 0;
    Event ready{{.blocking = true}, "cpu"};
  };

  void request(Group& group);

  ExampleStream examples_;
  std::span<const Feature> features_;
  std::size_t batch_size_;
  BatchShare share_;
  std::vector<const std::uint32_t*> own_examples_;
  /// One is in use while the stream fills the other.
  std::array<Group, 2> groups_;
  std::size_t current_ = 0;
  std::size_t taken_ = 0;
  /// Last, so that it finishes before the rest goes.
  Stream stream_;
};

}  // namespace holdall::detail
