#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/base/dtype.h"

namespace holdall {

inline constexpr std::int64_t kMaxTableRows = (std::int64_t{1} << 32) - 1;
inline constexpr std::int64_t kMaxTableDim = 65536;

struct Table {
  /// Used in messages. An unnamed table is called by its position.
  std::string name;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  Precision precision = Precision::fp32;
  /// Weights start uniform in (-init_bound, init_bound), decided by seed, table, row and column.
  float init_bound = 0.01F;
};

/// A table's arrays in memory that the caller owns.
struct TableMemory {
  /// `[rows, dim]` in the table's precision, without padding.
  std::span<std::byte> weights;
  /// The optimizer's state arrays, each `[rows, dim]` or `[rows]`.
  std::vector<std::span<float>> state;
};

/// A part of a table: `rows` rows, `row_step` apart, and `columns` adjacent columns of each.
struct Shard {
  std::size_t table = 0;
  std::int64_t first_row = 0;
  std::int64_t row_step = 1;
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;

  bool operator==(const Shard&) const = default;
};

/// A shard with its arrays, which are `[rows, columns]` or `[rows]`.
struct HeldShard : Shard {
  TableMemory memory;
};

/// The gradient of one table's used rows.
struct SparseGradient {
  /// Distinct and rising.
  std::vector<std::int64_t> rows;
  /// `[rows, dim]`.
  std::vector<float> values;
};

}  // namespace holdall
