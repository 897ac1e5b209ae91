#include "holdall/data/examples/layout.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/memory.h"
#include "holdall/base/read_then_write.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kWeightWord = 2;
constexpr std::size_t kHeadWords = 3;
// A tile's examples stay in the first cache, and fill a line of each feature's ids.
constexpr std::size_t kTile = 16;

std::uint32_t float_word(double value) { return std::bit_cast<std::uint32_t>(static_cast<float>(value)); }

// Of an example whose bags are empty.
std::uint32_t fixed_words(std::span<const Feature> features) {
  return kHeadWords + features.size() + std::ranges::count(features, FeatureType::number, &Feature::type);
}

}  // namespace

std::vector<Example> list_examples(std::span<const std::uint32_t> words) {
  std::vector<Example> examples;
  for_each_example(words, [&](Example example) { examples.push_back(example); });
  return examples;
}

ExampleWords select_examples(std::span<const std::uint32_t> words, std::span<const double> weights) {
  ExampleWords selected;
  const double* weight = weights.data();
  for_each_example(words, [&](Example example) {
    if (*weight++ < 0) return;
    selected.insert(selected.end(), example.words().begin(), example.words().end());
    selected[selected.size() - example.words().size() + kWeightWord] = float_word(weight[-1]);
  });
  return selected;
}

ExampleWriter::ExampleWriter(std::span<const Feature> features, std::span<const double> labels,
                             std::span<const double> weights, std::span<const std::uint32_t> bag_items,
                             ExampleTail tail)
    : ahead_(kHeadWords), tail_(tail) {
  const std::uint32_t fixed = fixed_words(features) + tail.words();
  words.resize(fixed * labels.size() +
               2 * std::accumulate(bag_items.begin(), bag_items.end(), std::size_t{0}));
  cursors_.reserve(labels.size());
  std::uint32_t* next = words.data();
  for (std::size_t row = 0; row < labels.size(); ++row, next += *next) {
    cursors_.push_back(next);
    std::ranges::copy(
        std::array{fixed + 2 * bag_items[row], float_word(labels[row]), float_word(weights[row])}, next);
  }
}

void ExampleWriter::set_labels(std::size_t index, std::span<const double> labels) {
  std::uint32_t* end = words.data();
  for (const double label : labels) {
    end += *end;
    *(end - index) = float_word(label);
  }
}

void ExampleWriter::set_groups(std::span<const std::uint64_t> keys) {
  std::uint32_t* end = words.data();
  for (const std::uint64_t key : keys) {
    end += *end;
    std::uint32_t* const place = end - tail_.words();
    place[0] = static_cast<std::uint32_t>(key);
    place[1] = static_cast<std::uint32_t>(key >> 32);
  }
}

template <class Item>
void ExampleWriter::add_fixed(std::span<const std::uint32_t> codes, const Item* by_code) {
  read_then_write(
      codes.size(),
      [by_code, codes = codes.data(), cursors = cursors_.data(), at = ahead_](std::size_t row) {
        return std::pair(cursors[row] + at, by_code[codes[row]]);
      },
      [](std::size_t, std::pair<std::uint32_t*, Item> read) {
        std::memcpy(read.first, &read.second, sizeof(Item));
      });
  ahead_ += sizeof(Item) / 4;
}

void ExampleWriter::add_number(std::span<const std::uint32_t> codes,
                               std::span<const NumberBins::Coded> numbers) {
  static_assert(sizeof(NumberBins::Coded) == 2 * sizeof(std::uint32_t));
  add_fixed(codes, numbers.data());
}

void ExampleWriter::add_category(std::span<const std::uint32_t> codes, std::span<const std::uint32_t> rows) {
  add_fixed(codes, rows.data());
}

void ExampleWriter::add_bag(std::span<const std::uint32_t> codes, std::span<const std::uint32_t> starts,
                            std::span<const std::uint32_t> rows, std::span<const float> weights) {
  for (std::size_t example = 0; example < codes.size(); ++example) {
    std::uint32_t*& cursor = cursors_[example];
    const std::uint32_t end = starts[codes[example] + 1];
    cursor[ahead_] = end - starts[codes[example]];
    for (std::uint32_t item = starts[codes[example]]; item < end; ++item, cursor += 2) {
      cursor[ahead_ + 1] = rows[item];
      cursor[ahead_ + 2] = float_word(weights[item]);
    }
  }
  ++ahead_;
}

void ExampleBatch::assemble(Examples examples, std::span<const Feature> features, std::size_t label_count) {
  whole_size = examples.size();
  positions.clear();
  cursors_.clear();
  for (std::size_t position = 0; position < whole_size; ++position) {
    if (!examples[position]) continue;
    positions.push_back(static_cast<std::uint32_t>(position));
    cursors_.push_back(examples[position].start_);
  }
  const std::size_t count = cursors_.size();
  const auto numbers =
      static_cast<std::size_t>(std::ranges::count(features, FeatureType::number, &Feature::type));
  const bool has_bags = std::ranges::count(features, FeatureType::bag, &Feature::type) != 0;
  const std::size_t ids = place_features(features, has_bags);
  if (ids > INT32_MAX) fail("a batch of {} rows holds too many ids; lower train.batch_size", count);
  labels.resize(count * label_count);
  for (std::size_t index = 1; index < label_count; ++index) {
    for (std::size_t i = 0; i < count; ++i) labels[index * count + i] = Example(cursors_[i]).label(index);
  }
  weights.resize(count);
  quantiles.resize(count * numbers);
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
  for (std::size_t first = 0; first < count; first += kTile)
    fill_tile(first, std::min(kTile, count - first), features, numbers);
}

std::size_t ExampleBatch::place_features(std::span<const Feature> features, bool has_bags) {
  next_ids_.assign(features.size(), cursors_.size());
  for (std::size_t i = 0; has_bags && i < cursors_.size(); ++i) {
    prefetch_line(cursors_[std::min(i + 8, cursors_.size() - 1)]);
    const std::uint32_t* word = cursors_[i] + kHeadWords;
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
    labels[first + i] = Example(cursors[i]).label();
    weights[first + i] = Example(cursors[i]).weight();
  }
  // Each example's next word is `ahead` past its cursor, which so moves only over bags.
  std::size_t ahead = kHeadWords;
  float* quantile = quantiles.data() + first * numbers;
  // Shuffled examples lie far apart, and most span a few lines. Asking for all of the next tile's at once
  // would be more than the processor can keep under way.
  const std::size_t lines = first + 2 * kTile <= cursors_.size() ? 5 * kTile : 0;
  std::size_t line = 0;
  for (std::size_t feature = 0; feature < features.size(); ++feature, ++ahead) {
    for (; line * features.size() < lines * (feature + 1); ++line)
      prefetch_line(cursors[kTile + line % kTile] + line / kTile * (kCacheLine / sizeof(std::uint32_t)));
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
    for (std::size_t i = 0; i < count; ++i) quantile[i * numbers] = std::bit_cast<float>(cursors[i][ahead]);
    ++quantile;
  }
}

}  // namespace holdall::detail
