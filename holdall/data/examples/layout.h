// Internal: the layout of an example. No other file knows the places of its words.
//
// An example is 32-bit words: its length, label and weight, and then for each feature a row and a quantile (a
// number), a row (a category), or a count followed by that many pairs of row and weight (a bag). Reals are
// floats. It ends with its group's key, if it has one, and then any further labels, the last one first. The
// checksums in a run's checkpoint are over these words.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "holdall/data/schema.h"
#include "holdall/data/vocabulary/feature.h"
#include "holdall/data/vocabulary/number_bins.h"

namespace holdall::detail {

/// Examples back to back.
using ExampleWords = std::vector<std::uint32_t>;

/// What an example has after its features.
struct ExampleTail {
  static ExampleTail of(const Schema& schema) {
    return {schema.more_labels.size(), schema.group_column.has_value()};
  }
  std::size_t words() const { return more_labels + (has_group ? 2 : 0); }

  std::size_t more_labels = 0;
  bool has_group = false;
};

/// A view. An empty one stands for an example that another rank has.
class Example {
 public:
  Example() = default;
  explicit Example(const std::uint32_t* start) : start_(start) {}

  explicit operator bool() const { return start_ != nullptr; }
  std::span<const std::uint32_t> words() const { return {start_, start_[0]}; }
  std::span<const std::uint32_t> feature_words(ExampleTail tail) const {
    return words().subspan(3, start_[0] - 3 - tail.words());
  }
  float label(std::size_t index = 0) const {
    return std::bit_cast<float>(start_[index == 0 ? 1 : start_[0] - index]);
  }
  /// 0 if its cell was empty.
  std::uint64_t group(ExampleTail tail) const {
    const std::uint32_t* const key = start_ + start_[0] - tail.words();
    return std::uint64_t{key[1]} << 32 | key[0];
  }
  float weight() const { return std::bit_cast<float>(start_[2]); }

 private:
  friend struct ExampleBatch;

  const std::uint32_t* start_ = nullptr;
};

using Examples = std::span<const Example>;

template <class Visit>
void for_each_example(std::span<const std::uint32_t> words, const Visit& visit) {
  while (!words.empty()) {
    const Example example(words.data());
    words = words.subspan(example.words().size());
    visit(example);
  }
}

std::vector<Example> list_examples(std::span<const std::uint32_t> words);

/// The examples whose item in `weights` is not negative, with that as their weight.
ExampleWords select_examples(std::span<const std::uint32_t> words, std::span<const double> weights);

/// Writes examples feature by feature, in their order. Each feature comes as every example's code, and what
/// the codes stand for.
class ExampleWriter {
 public:
  /// `bag_items` has the number of items in all of each example's bags.
  ExampleWriter(std::span<const Feature> features, std::span<const double> labels,
                std::span<const double> weights, std::span<const std::uint32_t> bag_items,
                ExampleTail tail = {});

  /// These fill the tail, at any time. `index` is from 1.
  void set_labels(std::size_t index, std::span<const double> labels);
  void set_groups(std::span<const std::uint64_t> keys);

  void add_number(std::span<const std::uint32_t> codes, std::span<const NumberBins::Coded> numbers);
  void add_category(std::span<const std::uint32_t> codes, std::span<const std::uint32_t> rows);
  /// The items of code c are those from `starts[c]` to `starts[c + 1]`.
  void add_bag(std::span<const std::uint32_t> codes, std::span<const std::uint32_t> starts,
               std::span<const std::uint32_t> rows, std::span<const float> weights);

  ExampleWords words;

 private:
  template <class Item>
  void add_fixed(std::span<const std::uint32_t> codes, const Item* by_code);

  /// Each example's next word is `ahead_` past its cursor, which so moves only over bags.
  std::vector<std::uint32_t*> cursors_;
  std::size_t ahead_;
  ExampleTail tail_;
};

/// Examples in the layout of the operator and the dense layers.
struct ExampleBatch {
  void assemble(Examples examples, std::span<const Feature> features, std::size_t label_count = 1);
  std::size_t size() const { return weights.size(); }

  /// The size with the other ranks' examples, and where this rank's stand among those.
  std::size_t whole_size = 0;
  std::vector<std::uint32_t> positions;

  /// `[labels, examples]`.
  std::vector<float> labels;
  std::vector<float> weights;
  /// `[examples, number features]`.
  std::vector<float> quantiles;
  std::vector<std::int32_t> indices;
  std::vector<std::int32_t> offsets;
  /// Empty if no feature is a bag.
  std::vector<float> id_weights;

 private:
  /// Sets `next_ids_`, and returns the number of all ids.
  std::size_t place_features(std::span<const Feature> features, bool has_bags);
  void fill_tile(std::size_t first, std::size_t count, std::span<const Feature> features,
                 std::size_t numbers);

  std::vector<const std::uint32_t*> cursors_;
  /// Where in `indices` each feature goes on.
  std::vector<std::size_t> next_ids_;
  bool offsets_count_up_ = false;
};

}  // namespace holdall::detail
