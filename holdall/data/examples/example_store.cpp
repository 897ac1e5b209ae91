#include "holdall/data/examples/example_store.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/memory.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

void ExampleBatch::assemble(std::span<const std::uint32_t* const> examples,
                            std::span<const Feature> features) {
  whole_size = examples.size();
  positions.clear();
  cursors_.clear();
  for (std::size_t position = 0; position < whole_size; ++position) {
    if (examples[position] == nullptr) continue;
    positions.push_back(static_cast<std::uint32_t>(position));
    cursors_.push_back(examples[position]);
  }
  const std::size_t count = cursors_.size();
  const auto numbers =
      static_cast<std::size_t>(std::ranges::count(features, FeatureType::number, &Feature::type));
  const bool has_bags = std::ranges::count(features, FeatureType::bag, &Feature::type) != 0;
  const std::size_t ids = place_features(features, has_bags);
  if (ids > INT32_MAX) fail("a batch of {} rows holds too many ids; lower train.batch_size", count);
  labels.resize(count);
  weights.resize(count);
  ranks.resize(count * numbers);
  indices.resize(ids);
  id_weights.assign(has_bags ? ids : 0, 1.0F);
  // Without bags they are the same in each batch, and if left alone they stay in every core's cache.
  const std::size_t bags = count * features.size();
  const bool are_set = offsets_count_up_ && offsets.size() == bags + 1;
  offsets.resize(bags + 1);
  if (has_bags) {
    offsets.back() = static_cast<std::int32_t>(ids);
  } else if (!are_set) {
    std::iota(offsets.begin(), offsets.end(), 0);
  }
  offsets_count_up_ = !has_bags;
  // A tile's examples stay in the first cache, and fill a line of each feature's ids.
  constexpr std::size_t kTile = 16;
  for (std::size_t first = 0; first < count; first += kTile) {
    // Shuffled examples lie far apart, and most span a few lines.
    for (std::size_t i = first + kTile; i < std::min(first + 2 * kTile, count); ++i) {
      for (const int line : {0, 1, 2, 3, 4}) prefetch_line(cursors_[i] + std::ptrdiff_t{16} * line);
    }
    fill_tile(first, std::min(kTile, count - first), features, numbers);
  }
}

std::size_t ExampleBatch::place_features(std::span<const Feature> features, bool has_bags) {
  next_ids_.assign(features.size(), cursors_.size());
  for (std::size_t i = 0; has_bags && i < cursors_.size(); ++i) {
    prefetch_line(cursors_[std::min(i + 8, cursors_.size() - 1)]);
    const std::uint32_t* word = cursors_[i] + kExampleHeadWords;
    for (std::size_t feature = 0; feature < features.size(); ++feature) {
      if (features[feature].type == FeatureType::bag) {
        next_ids_[feature] += std::size_t{*word} - 1;
        word += 2 * std::size_t{*word};
      }
      word += features[feature].type == FeatureType::number ? 2 : 1;
    }
  }
  std::size_t ids = 0;
  for (std::size_t& next : next_ids_) ids += std::exchange(next, ids);
  return ids;
}

void ExampleBatch::fill_tile(std::size_t first, std::size_t count, std::span<const Feature> features,
                             std::size_t numbers) {
  const std::uint32_t** const cursors = &cursors_[first];
  for (std::size_t i = 0; i < count; ++i) {
    labels[first + i] = example_label(cursors[i]);
    weights[first + i] = example_weight(cursors[i]);
  }
  // Each example's next word is `ahead` past its cursor, which so moves only over bags.
  std::size_t ahead = kExampleHeadWords;
  float* rank = ranks.data() + first * numbers;
  for (std::size_t feature = 0; feature < features.size(); ++feature, ++ahead) {
    std::int32_t* const starts = &offsets[feature * cursors_.size() + first];
    auto id = static_cast<std::int32_t>(next_ids_[feature]);
    prefetch_line(indices.data() + std::min(id + 2 * count, indices.size()));
    if (features[feature].type == FeatureType::bag) {
      for (std::size_t i = 0; i < count; ++i) {
        starts[i] = id;
        for (std::uint32_t items = cursors[i][ahead]; items > 0; --items, cursors[i] += 2) {
          indices[id] = static_cast<std::int32_t>(cursors[i][ahead + 1]);
          id_weights[id++] = std::bit_cast<float>(cursors[i][ahead + 2]);
        }
      }
    } else {
      if (!offsets_count_up_) std::iota(starts, starts + count, id);
      for (std::size_t i = 0; i < count; ++i) indices[id++] = static_cast<std::int32_t>(cursors[i][ahead]);
    }
    next_ids_[feature] = id;
    if (features[feature].type != FeatureType::number) continue;
    ++ahead;
    for (std::size_t i = 0; i < count; ++i) rank[i * numbers] = std::bit_cast<float>(cursors[i][ahead]);
    ++rank;
  }
}

void list_examples(std::span<const std::uint32_t> words, std::vector<const std::uint32_t*>& examples) {
  for (std::size_t start = 0; start < words.size(); start += words[start]) examples.push_back(&words[start]);
}

void ExampleStore::close_chunks_before(std::int64_t example) {
  while (std::ssize(chunks_) < example / kChunkExamples) {
    chunks_.push_back(spill_->append(open_chunk_));
    open_chunk_.clear();
  }
}

void ExampleStore::append(std::span<const std::uint32_t> words) {
  while (!words.empty()) {
    const auto example = words.first(words.front());
    close_chunks_before(first_ + own_size_++ * step_);
    open_chunk_.insert(open_chunk_.end(), example.begin(), example.end());
    words = words.subspan(example.size());
  }
}

void ExampleStore::deal(const distributed::ProcessGroup& group,
                        std::span<const std::span<const std::uint32_t>> blocks) {
  first_ = group.rank();
  step_ = group.size();
  if (step_ == 1) {
    for (const auto words : blocks) append(words);
    return;
  }
  std::vector<std::vector<const std::uint32_t*>> examples(blocks.size());
  std::vector<std::int64_t> counts;
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    list_examples(blocks[block], examples[block]);
    counts.push_back(std::ssize(examples[block]));
  }
  counts = gather_joined(group, "count_examples()", std::move(counts));
  // A message is the number of words from each block, and then the words.
  std::vector<std::vector<std::uint32_t>> messages(step_, std::vector<std::uint32_t>(blocks.size()));
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    for (int rank = 0; rank < step_; length_ += counts[rank++ * blocks.size() + block]) {
      for (std::size_t i = 0; rank == first_ && i < examples[block].size(); ++i) {
        const std::uint32_t* example = examples[block][i];
        std::vector<std::uint32_t>& message = messages[(length_ + i) % step_];
        message[block] += *example;
        message.insert(message.end(), example, example + *example);
      }
    }
  }
  messages = trade(group, "deal_examples()", messages);
  std::vector<std::size_t> starts(step_, blocks.size());
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    for (int rank = 0; rank < step_; ++rank) {
      append(std::span(messages[rank]).subspan(starts[rank], messages[rank][block]));
      starts[rank] += messages[rank][block];
    }
  }
}

void ExampleStore::finish(const distributed::ProcessGroup& group) {
  size_ = combined(group, own_size_);
  if (step_ == 1) length_ = own_size_;
  close_chunks_before(length_ + kChunkExamples - 1);
}

ExampleStream::ExampleStream(const ExampleStore& store, std::optional<std::uint64_t> shuffle_key,
                             std::int64_t window)
    : store_(store),
      shuffle_key_(shuffle_key),
      chunks_(store.chunks_.size()),
      chunks_per_window_((window - 1) / ExampleStore::kChunkExamples + 1) {
  std::iota(chunks_.begin(), chunks_.end(), 0);
  if (shuffle_key_) RandomStream(*shuffle_key_).shuffle(std::span(chunks_));
  // Windows of equal size: a small last one would mix its few chunks badly.
  const std::size_t windows = (chunks_.size() + chunks_per_window_ - 1) / chunks_per_window_;
  if (windows != 0) chunks_per_window_ = (chunks_.size() + windows - 1) / windows;
}

void ExampleStream::load_windows(std::size_t windows) {
  std::vector<std::uint32_t> left_over;
  const std::size_t left = examples_.size() - next_example_;
  examples_.erase(examples_.begin(), examples_.end() - static_cast<std::ptrdiff_t>(left));
  next_example_ = 0;
  for (const std::uint32_t* example : examples_) {
    if (example != nullptr) left_over.insert(left_over.end(), example, example + *example);
  }
  const auto chunks = std::span(chunks_).subspan(
      next_chunk_, std::min(windows * chunks_per_window_, chunks_.size() - next_chunk_));
  std::vector<std::size_t> starts = {left_over.size()};
  for (const std::int64_t chunk : chunks)
    starts.push_back(starts.back() + store_.chunks_[chunk].bytes / sizeof(std::uint32_t));
  std::ranges::copy(left_over, words_.resize(starts.back()));
  parallel_for(std::ssize(chunks), [&](std::int64_t index) {
    store_.spill_->read(store_.chunks_[chunks[index]], words_.data() + starts[index]);
  });

  const std::uint32_t* next = words_.data();
  const auto take = [&] { return std::exchange(next, next + *next); };
  for (const std::uint32_t*& example : examples_) example = example == nullptr ? nullptr : take();
  for (auto rest = chunks; !rest.empty();) {
    const auto window = rest.first(std::min(chunks_per_window_, rest.size()));
    const std::size_t start = examples_.size();
    for (const std::int64_t chunk : window) {
      const std::int64_t first = chunk * ExampleStore::kChunkExamples;
      const std::int64_t end = std::min(first + ExampleStore::kChunkExamples, store_.length_);
      for (std::int64_t number = first; number < end; ++number)
        examples_.push_back(number % store_.step_ == store_.first_ ? take() : nullptr);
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

std::span<const std::uint32_t* const> ExampleStream::next(std::size_t count) {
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
