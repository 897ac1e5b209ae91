#include "holdall/data/batch_prefetcher.h"

#include <algorithm>
#include <utility>

#include "holdall/base/parallel.h"

namespace holdall::detail {
namespace {

// Waking the stream takes as long as assembling a small batch, so small batches go in groups.
constexpr std::size_t kGroupRows = 4096;
constexpr std::size_t kMostGroupBatches = 256;

}  // namespace

BatchPrefetcher::BatchPrefetcher(ExampleStream examples, std::span<const Feature> features,
                                 std::size_t batch_size, BatchShare share)
    : examples_(std::move(examples)),
      features_(features),
      batch_size_(batch_size * (share.is_whole_batch ? share.trainers : 1)),
      share_(share) {
  for (Group& group : groups_) {
    group.batches.resize(std::clamp<std::size_t>(kGroupRows / batch_size, 1, kMostGroupBatches));
    request(group);
  }
}

void BatchPrefetcher::request(Group& group) {
  stream_.enqueue([this, &group] {
    // A second team of threads would fight the one that trains.
    const HostThreadsScope alone(1);
    for (group.filled = 0; group.filled < group.batches.size(); ++group.filled) {
      auto some = examples_.next(batch_size_);
      if (some.empty()) break;
      if (share_.trainers > 1) {
        own_examples_.assign(some.size(), nullptr);
        for (std::size_t i = share_.index; i < some.size(); i += share_.trainers) own_examples_[i] = some[i];
        some = own_examples_;
      }
      group.batches[group.filled].assemble(some, features_);
    }
  });
  group.ready.record(stream_);
}

ExampleBatch* BatchPrefetcher::next() {
  if (taken_ == groups_[current_].batches.size()) {
    request(groups_[current_]);
    current_ = 1 - current_;
    taken_ = 0;
  }
  Group& group = groups_[current_];
  if (taken_ == 0) group.ready.synchronize();
  return taken_ < group.filled ? &group.batches[taken_++] : nullptr;
}

}  // namespace holdall::detail
