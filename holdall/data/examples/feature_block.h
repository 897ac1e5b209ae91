// Internal: a block's rows as what they mean to a model: labels, numbers and the keys of ids.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/reading/row_faults.h"

namespace holdall::detail {

/// One feature of a block. Like a column, it lists each of its values about once.
struct FeatureValues {
  /// How many of the rows have each of `keys`, or else of `numbers`, where `row_uses` counts each row.
  /// Without those, each counts once.
  std::vector<std::int64_t> uses(std::span<const std::uint32_t> row_uses = {}) const;

  /// For each row, its value.
  std::span<const std::uint32_t> codes;
  /// Of a number, by value. NaN is a missing one.
  std::vector<double> numbers;
  /// Of a bag: where each value's items start in the lists below, and where the last one's end. A category's
  /// value is one item.
  std::vector<std::uint32_t> starts;
  /// By item. In a vector, the key is the position from 1, or 0 for a missing vector.
  std::vector<std::uint64_t> keys;
  std::vector<double> weights;
  /// Of the ids, if they are asked for.
  std::vector<std::string_view> texts;
  /// The items' rows in the table, once they are encoded.
  std::vector<std::uint32_t> rows;
};

/// It refers to the block of columns that it was read from.
struct FeatureBlock {
  FeatureBlock() = default;
  FeatureBlock(FeatureBlock&&) noexcept = default;
  FeatureBlock& operator=(FeatureBlock&&) noexcept = default;

  std::size_t rows() const { return labels.size(); }
  const std::vector<double>& labels_at(std::size_t index) const {
    return index == 0 ? labels : more_labels[index - 1];
  }

  /// By row. A source that lacks them has the label 0 and the weight 1, and no times.
  std::vector<double> labels;
  std::vector<double> weights;
  std::vector<double> times;
  std::vector<std::vector<double>> more_labels;
  /// The keys in the schema's group column, or 0 for an empty cell. Empty if that is not read.
  std::vector<std::uint64_t> groups;
  /// As the encoder lists them.
  std::vector<FeatureValues> features;

  /// As in `RowFaults`. A bad row's values mean nothing.
  Mask is_good;
  BadRows bad_rows;
  std::vector<ColumnWarning> warnings;

  /// By join, how many rows have a key that the side file lacks.
  std::vector<std::int64_t> unmatched;

  /// What the features refer to beside that block.
  std::deque<ColumnBlock> joined_rows;
  std::deque<std::vector<std::uint32_t>> own_codes;
  std::deque<std::string> own_texts;
};

}  // namespace holdall::detail
