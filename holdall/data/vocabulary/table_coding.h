// Internal: what gives the values of one embedding table their rows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "holdall/data/vocabulary/number_bins.h"
#include "holdall/data/vocabulary/vocabulary_shard.h"

namespace holdall::detail {

/// What has a row: an id, a bin of numbers, or a position in a vector. Row 0 is for a value that has none.
enum class TableKind : std::uint8_t { ids, bins, vector };

struct TableCoding {
  std::int64_t rows() const {
    return kind == TableKind::ids ? vocabulary.rows() : kind == TableKind::bins ? bins.rows() : length + 1;
  }
  /// The factor on a row's embedding, for a libFM value or for a vector's number.
  double scaled(std::uint32_t row, double value) const;
  /// For a table of a vector, from some whole vectors back to back. NaN is a missing number.
  void fit_to_vectors(std::span<const double> sample);
  /// Calls `visit(count)` for each row in turn, with how often it occurs in the training data.
  template <class Visit>
  void for_each_count(const Visit& visit) const {
    for (const std::int64_t count : row_counts) visit(count);
    if (!shard) return;
    for (const ValueRun& run : shard->counts) {
      for (std::int64_t row = 0; row < run.length; ++row) visit(run.value);
    }
  }
  /// Puts this rank's part in the place of the vocabulary and of the counts.
  void use_shard(VocabularyShard own);

  std::string name;
  /// 0 means the model's width.
  int width = 0;
  TableKind kind = TableKind::ids;
  /// Of a vector.
  int length = 0;
  /// A libFM value that is far above its id's usual one counts by its logarithm.
  bool damps_outliers = false;
  Vocabulary vocabulary;
  /// If set, the vocabulary has no keys, and there are no `row_counts`.
  std::optional<VocabularyShard> shard;
  NumberBins bins;
  /// How often each row occurs in the training data.
  std::vector<std::int64_t> row_counts = {0};
  /// By row, what is taken from a vector's number, and what that or a libFM value is then divided by.
  /// Otherwise they are empty.
  std::vector<float> value_offsets;
  std::vector<float> value_divisors;
  /// Those of an earlier model's rows that this run has given to other values.
  std::vector<std::uint32_t> reused_rows;
};

}  // namespace holdall::detail
