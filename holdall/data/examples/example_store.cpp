#include "holdall/data/examples/example_store.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "holdall/base/memory.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"

namespace holdall::detail {

void ExampleStore::close_chunks_before(std::int64_t example) {
  while (std::ssize(chunks_) < example / kChunkExamples) {
    chunks_.push_back(spill_->append(open_chunk_));
    open_chunk_.clear();
  }
}

void ExampleStore::append(std::span<const std::uint32_t> words) {
  for_each_example(words, [&](Example example) {
    close_chunks_before(own_size_++ * holders_ + holder_);
    open_chunk_.insert(open_chunk_.end(), example.words().begin(), example.words().end());
  });
  bytes_ += static_cast<std::int64_t>(words.size_bytes());
}

void ExampleStore::deal(const Ranks& ranks, std::vector<ExampleWords> blocks) {
  holders_ = ranks.group().size();
  holder_ = ranks.group().rank();
  std::vector<Lists<std::uint32_t>> lists(blocks.size());
  for (std::size_t block = 0; block < blocks.size(); ++block)
    lists[block].push_back(std::move(blocks[block]));
  const auto size_of = [](const std::uint32_t* start) { return Example(start).words().size(); };
  for (const Lists<std::uint32_t>& block : ranks.deal(std::move(lists), length_, size_of))
    append(block.front());
}

void ExampleStore::finish(const Ranks& ranks) {
  size_ = ranks.sum(own_size_);
  bytes_ = ranks.sum(bytes_);
  if (holders_ == 1) length_ = own_size_;
  close_chunks_before(length_ + kChunkExamples - 1);
}

void ExampleStore::replicate(const Ranks& ranks, const std::filesystem::path& temp_dir) {
  if (ranks.is_alone()) return;
  const int size = ranks.group().size();
  ExampleStore whole(temp_dir);
  ExampleStream stream(*this);
  const std::int64_t from_each = stream.bounded_in_bytes(1 << 15) / size + 1;
  const std::int64_t per_round = from_each * holders_;
  for (std::int64_t done = 0, most = ranks.max(length_); done < most; done += per_round) {
    ExampleWords own;
    for (const Example example : stream.next(per_round)) {
      if (example) own.insert(own.end(), example.words().begin(), example.words().end());
    }
    Exchange exchange;
    exchange.start_all_gather(ranks.group(), "replicate_examples()", std::as_bytes(std::span(own)), nullptr);
    exchange.wait();
    std::vector<std::span<const std::uint32_t>> rest(size);
    for (int rank = 0; rank < size; ++rank) rest[rank] = exchange.values_from<std::uint32_t>(rank);
    // By turns, as they were dealt.
    for (std::int64_t turn = 0; turn < from_each * size; ++turn) {
      std::span<const std::uint32_t>& its = rest[turn % size];
      if (its.empty()) continue;
      const std::span<const std::uint32_t> words = Example(its.data()).words();
      whole.append(words);
      its = its.subspan(words.size());
    }
  }
  whole.finish(Ranks());
  *this = std::move(whole);
}

std::int64_t ExampleStream::bounded_in_bytes(std::int64_t examples) const {
  constexpr double kBytesEach = 256;
  const double share =
      kBytesEach * static_cast<double>(store_.size_) / static_cast<double>(store_.bytes_ + 1);
  return share >= 1 ? examples : static_cast<std::int64_t>(share * static_cast<double>(examples)) + 1;
}

ExampleStream::ExampleStream(const ExampleStore& store, std::optional<std::uint64_t> shuffle_key,
                             std::int64_t window_rows)
    : store_(store),
      shuffle_key_(shuffle_key),
      chunks_(store.chunks_.size()),
      chunks_per_window_((bounded_in_bytes(window_rows) - 1) / ExampleStore::kChunkExamples + 1) {
  std::iota(chunks_.begin(), chunks_.end(), 0);
  if (shuffle_key_) RandomStream(*shuffle_key_).shuffle(std::span(chunks_));
  // Windows of equal size: a small last one would mix its few chunks badly.
  const std::size_t windows = (chunks_.size() + chunks_per_window_ - 1) / chunks_per_window_;
  if (windows != 0) chunks_per_window_ = (chunks_.size() + windows - 1) / windows;
}

std::vector<const std::uint32_t*> ExampleStream::load_chunks(std::span<const std::int64_t> chunks,
                                                             const ExampleWords& left_over) {
  const Spill& spill = *store_.spill_;
  std::vector<std::size_t> places = {left_over.size()};
  for (const std::int64_t chunk : chunks) {
    const Spill::Extent& extent = store_.chunks_[chunk];
    places.push_back(places.back() +
                     (spill.in_memory(extent) != nullptr ? 0 : extent.bytes / sizeof(std::uint32_t)));
  }
  std::ranges::copy(left_over, words_.resize(places.back()));
  std::vector<const std::uint32_t*> starts(chunks.size());
  parallel_for(std::ssize(chunks), [&](std::int64_t index) {
    const Spill::Extent& extent = store_.chunks_[chunks[index]];
    starts[index] = reinterpret_cast<const std::uint32_t*>(spill.in_memory(extent));
    if (starts[index] != nullptr) return;
    spill.read(extent, words_.data() + places[index]);
    starts[index] = words_.data() + places[index];
  });
  return starts;
}

void ExampleStream::load_windows(std::size_t windows) {
  ExampleWords left_over;
  const std::size_t left = examples_.size() - next_example_;
  examples_.erase(examples_.begin(), examples_.end() - static_cast<std::ptrdiff_t>(left));
  next_example_ = 0;
  for (const Example example : examples_) {
    if (example) left_over.insert(left_over.end(), example.words().begin(), example.words().end());
  }
  const auto chunks = std::span(chunks_).subspan(
      next_chunk_, std::min(windows * chunks_per_window_, chunks_.size() - next_chunk_));
  const std::vector<const std::uint32_t*> starts = load_chunks(chunks, left_over);
  auto next_start = starts.begin();

  const std::uint32_t* next = words_.data();
  const auto take = [&] {
    // Each example tells where the next one starts, so their misses would not overlap.
    for (const int line : {0, 1, 2, 3}) prefetch_line(next + 512 + 16 * line);
    return Example(std::exchange(next, next + Example(next).words().size()));
  };
  for (Example& example : examples_) example = example ? take() : Example();
  for (auto rest = chunks; !rest.empty();) {
    const auto window = rest.first(std::min(chunks_per_window_, rest.size()));
    const std::size_t start = examples_.size();
    for (const std::int64_t chunk : window) {
      next = *next_start++;
      const std::int64_t first = chunk * ExampleStore::kChunkExamples;
      const std::int64_t end = std::min(first + ExampleStore::kChunkExamples, store_.length_);
      for (std::int64_t number = first; number < end; ++number)
        examples_.push_back(store_.holders_ == 1 || number % store_.holders_ == store_.holder_ ? take()
                                                                                               : Example());
    }
    if (shuffle_key_)
      RandomStream(random_bits(*shuffle_key_, next_chunk_)).shuffle(std::span(examples_).subspan(start));
    next_chunk_ += window.size();
    rest = rest.subspan(window.size());
  }
}

void ExampleStream::skip(std::int64_t count) {
  constexpr std::int64_t kPiece = 4096;
  for (; count > 0; count -= kPiece) next(std::min(count, kPiece));
}

Examples ExampleStream::next(std::size_t count) {
  while (examples_.size() - next_example_ < count && next_chunk_ < chunks_.size()) {
    const std::size_t missing = count - (examples_.size() - next_example_);
    load_windows((missing - 1) / (chunks_per_window_ * ExampleStore::kChunkExamples) + 1);
  }
  const auto batch =
      std::span(examples_).subspan(next_example_, std::min(count, examples_.size() - next_example_));
  next_example_ += batch.size();
  return batch;
}

}  // namespace holdall::detail
