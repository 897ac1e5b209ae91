// Internal: raw rows to examples, by the vocabularies and bins of the training data.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/examples/feature.h"
#include "holdall/data/raw_rows.h"
#include "holdall/data/schema.h"
#include "holdall/data/vocabulary/number_bins.h"
#include "holdall/data/vocabulary/vocabulary.h"

namespace holdall::detail {

/// What gives the values of one embedding table their rows.
struct TableCoding {
  std::string name;
  /// 0 means the model's width.
  int width = 0;
  bool holds_numbers = false;
  Vocabulary vocabulary;
  NumberBins bins;
  /// How often each row occurs in the training data.
  std::vector<std::int64_t> row_counts;
  /// For libFM, what each row's values are divided by: the largest in training, or 1. Otherwise empty.
  std::vector<float> value_divisors;
  /// Those of an earlier model's rows that this run has given to other values.
  std::vector<std::uint32_t> reused_rows;

  std::int64_t rows() const { return holds_numbers ? bins.rows() : vocabulary.rows(); }
  double scaled(std::uint32_t row, double value) const {
    return value_divisors.empty() ? value : value / value_divisors[row];
  }
};

/// An example is 32-bit words: its length, label and weight, then for each feature a row and a rank (a
/// number), a row (a category), or a count followed by that many pairs of row and weight. Reals are floats.
inline constexpr std::size_t kExampleHeadWords = 3;

inline std::uint32_t float_word(double value) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(value));
}
inline float example_label(const std::uint32_t* example) { return std::bit_cast<float>(example[1]); }
inline float example_weight(const std::uint32_t* example) { return std::bit_cast<float>(example[2]); }

struct Encoder {
  /// The tables have their names, and no values yet.
  explicit Encoder(Schema its_schema);

  /// A classifier's label becomes 0 or 1.
  double target(double label) const {
    if (schema.label.task != Task::classification) return label;
    return label == schema.label.positive ? 1 : 0;
  }

  /// Appends one example to `words`.
  void encode(RawRow row, std::vector<std::uint32_t>& words) const;

  /// The examples of each block.
  std::vector<std::vector<std::uint32_t>> encode(std::span<const RawBlock> blocks) const;

  std::size_t count_of(FeatureType type) const;

  Schema schema;
  std::vector<Feature> features;
  std::vector<TableCoding> tables;
};

}  // namespace holdall::detail
