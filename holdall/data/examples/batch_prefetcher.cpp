#include "holdall/data/examples/batch_prefetcher.h"

#include <algorithm>
#include <utility>

#include "holdall/base/parallel.h"

namespace holdall::detail {
namespace {

// Waking the stream takes as long as assembling a small batch, so small batches go in groups.
constexpr std::size_t kGroupRows = 4096;
constexpr std::size_t kGroupRowsPerThread = 2048;
constexpr std::size_t kMostGroupBatches = 256;
// Rows of long lists make a group smaller, as up to four copies of it are held at once.
constexpr std::int64_t kMostUsualRowsPerThread = 8192;
constexpr std::int64_t kMostUsualRows = 1 << 17;

}  // namespace

BatchPrefetcher::BatchPrefetcher(ExampleStream examples, const Encoder& encoder, std::size_t batch_size,
                                 BatchShare share, Adjust adjust)
    : examples_(std::move(examples)),
      encoder_(encoder),
      batch_size_(batch_size * share.trainers),
      share_(share),
      adjust_(std::move(adjust)),
      stream_assembles_(get_num_threads() == 1) {
  const int threads = get_num_threads();
  const std::size_t rows = std::min<std::size_t>(
      std::max(kGroupRows, kGroupRowsPerThread * threads),
      examples_.bounded_in_bytes(std::min(kMostUsualRowsPerThread * threads, kMostUsualRows)));
  coming_.resize(std::clamp<std::size_t>(rows / batch_size, 1, kMostGroupBatches));
  current_.resize(coming_.size());
  request();
}

void BatchPrefetcher::request() {
  stream_.enqueue([this] {
    // A second team of threads would fight the one that trains.
    const HostThreadsScope alone(1);
    before_fetched_ += std::ssize(fetched_);
    fetched_ = examples_.next(coming_.size() * batch_size_);
    if (stream_assembles_) assemble();
  });
  ready_.record(stream_);
}

void BatchPrefetcher::assemble() {
  const auto size = static_cast<std::int64_t>(batch_size_);
  parallel_ranges(std::ssize(fetched_), size, [&](std::size_t begin, std::size_t end) {
    Examples some = fetched_.subspan(begin, end - begin);
    std::vector<Example> own;
    if (share_.trainers > 1) {
      own.resize(some.size());
      for (std::size_t i = share_.index; i < some.size(); i += share_.trainers) own[i] = some[i];
      some = own;
    }
    ExampleBatch& batch = coming_[begin / batch_size_];
    batch.assemble(some, encoder_.features, encoder_.schema.label_count());
    adjust_(batch, before_fetched_ + static_cast<std::int64_t>(begin));
  });
}

ExampleBatch* BatchPrefetcher::next() {
  if (taken_ == filled_) {
    ready_.synchronize();
    if (fetched_.empty()) return nullptr;
    if (!stream_assembles_) assemble();
    std::swap(coming_, current_);
    filled_ = (fetched_.size() + batch_size_ - 1) / batch_size_;
    taken_ = 0;
    request();
  }
  return &current_[taken_++];
}

}  // namespace holdall::detail
