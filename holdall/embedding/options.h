#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "holdall/base/enum_names.h"

namespace holdall {

enum class Pooling : std::uint8_t { sum, mean, none };

constexpr auto enum_names(Pooling) { return std::to_array<std::string_view>({"sum", "mean", "none"}); }

/// What an id outside its table, or a malformed offset, leads to.
enum class BoundsCheck : std::uint8_t {
  /// An IndexError that names the table, bag and id. No row changes.
  error,
  /// The id reads and trains row 0, and offsets are clamped. The first case is logged; all are counted.
  warn,
  /// As `warn`, without the log message.
  ignore
};

constexpr auto enum_names(BoundsCheck) {
  return std::to_array<std::string_view>({"error", "warn", "ignore"});
}

struct EmbeddingOptions {
  Pooling pooling = Pooling::sum;
  /// The table of each feature. Empty means one feature for each table.
  std::vector<int> feature_tables;
  BoundsCheck bounds_check = BoundsCheck::error;
  /// For fp16 and bf16 tables: round up or down by chance, so that small updates are not lost.
  bool stochastic_rounding = true;
  /// Decides the first weights and the stochastic rounding.
  std::uint64_t seed = 0;
};

}  // namespace holdall
