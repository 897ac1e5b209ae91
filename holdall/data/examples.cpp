#include "holdall/data/examples.h"

#include <algorithm>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/memory.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"

namespace holdall::detail {

void ExampleBatch::assemble(std::span<const std::uint32_t* const> examples,
                            std::span<const Feature> features) {
  const std::size_t count = examples.size();
  const auto numbers =
      static_cast<std::size_t>(std::ranges::count(features, FeatureType::number, &Feature::type));
  const bool has_bags = std::ranges::count(features, FeatureType::bag, &Feature::type) != 0;
  labels.resize(count);
  weights.resize(count);
  ranks.resize(count * numbers);
  cursors_.resize(count);
  std::size_t most_ids = 0;
  for (std::size_t i = 0; i < count; ++i) {
    // Shuffled examples lie far apart, and most span a few lines.
    for (const int line : {0, 1, 2, 3})
      prefetch_line(examples[std::min(i + 8, count - 1)] + std::ptrdiff_t{16} * line);
    most_ids += examples[i][0];
    labels[i] = example_label(examples[i]);
    weights[i] = example_weight(examples[i]);
    cursors_[i] = examples[i] + kExampleHeadWords;
  }
  if (most_ids > INT32_MAX) fail("a batch of {} rows holds too many ids; lower train.batch_size", count);
  indices.resize(most_ids);
  id_weights.assign(has_bags ? most_ids : 0, 1.0F);
  offsets.resize(count * features.size() + 1);

  std::int32_t ids = 0;
  std::int32_t* offset = offsets.data();
  std::size_t number = 0;
  for (const Feature& feature : features) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t*& cursor = cursors_[i];
      *offset++ = ids;
      if (feature.type == FeatureType::bag) {
        for (std::uint32_t items = *cursor++; items > 0; --items, cursor += 2) {
          indices[ids] = static_cast<std::int32_t>(cursor[0]);
          id_weights[ids++] = std::bit_cast<float>(cursor[1]);
        }
      } else {
        indices[ids++] = static_cast<std::int32_t>(*cursor++);
        if (feature.type == FeatureType::number)
          ranks[i * numbers + number] = std::bit_cast<float>(*cursor++);
      }
    }
    number += feature.type == FeatureType::number ? 1 : 0;
  }
  *offset = ids;
  indices.resize(ids);
  if (has_bags) id_weights.resize(ids);
}

void list_examples(std::span<const std::uint32_t> words, std::vector<const std::uint32_t*>& examples) {
  for (std::size_t start = 0; start < words.size(); start += words[start]) examples.push_back(&words[start]);
}

void ExampleStore::append(std::span<const std::uint32_t> words) {
  while (!words.empty()) {
    const auto example = words.first(words.front());
    open_chunk_.insert(open_chunk_.end(), example.begin(), example.end());
    words = words.subspan(example.size());
    if (++size_ % kChunkExamples == 0) finish();
  }
}

void ExampleStore::finish() {
  if (!open_chunk_.empty()) chunks_.push_back(spill_->append(open_chunk_));
  open_chunk_.clear();
}

ExampleStream::ExampleStream(const ExampleStore& store, std::optional<std::uint64_t> shuffle_key,
                             std::int64_t window)
    : store_(store),
      shuffle_key_(shuffle_key),
      chunks_(store.chunks_),
      chunks_per_window_((window - 1) / ExampleStore::kChunkExamples + 1) {
  if (shuffle_key_) RandomStream(*shuffle_key_).shuffle(std::span(chunks_));
  // Windows of equal size: a small last one would mix its few chunks badly.
  const std::size_t windows = (chunks_.size() + chunks_per_window_ - 1) / chunks_per_window_;
  if (windows != 0) chunks_per_window_ = (chunks_.size() + windows - 1) / windows;
}

void ExampleStream::load_window() {
  std::vector<std::uint32_t> left_over;
  const std::size_t left = examples_.size() - next_example_;
  for (const std::uint32_t* example : std::span(examples_).last(left)) {
    left_over.insert(left_over.end(), example, example + *example);
  }
  const auto chunks =
      std::span(chunks_).subspan(next_chunk_, std::min(chunks_per_window_, chunks_.size() - next_chunk_));
  std::vector<std::size_t> starts = {left_over.size()};
  for (const Spill::Extent& chunk : chunks)
    starts.push_back(starts.back() + chunk.bytes / sizeof(std::uint32_t));
  if (starts.back() > words_.capacity()) words_ = std::vector<std::uint32_t>();
  words_.resize(starts.back());
  std::ranges::copy(left_over, words_.begin());
  parallel_for(std::ssize(chunks),
               [&](std::int64_t index) { store_.spill_->read(chunks[index], &words_[starts[index]]); });

  examples_.clear();
  next_example_ = 0;
  list_examples(words_, examples_);
  if (shuffle_key_)
    RandomStream(random_bits(*shuffle_key_, next_chunk_)).shuffle(std::span(examples_).subspan(left));
  next_chunk_ += chunks.size();
}

std::span<const std::uint32_t* const> ExampleStream::next(std::size_t count) {
  while (examples_.size() - next_example_ < count && next_chunk_ < chunks_.size()) load_window();
  const auto batch =
      std::span(examples_).subspan(next_example_, std::min(count, examples_.size() - next_example_));
  next_example_ += batch.size();
  return batch;
}

}  // namespace holdall::detail
