// Internal: which cell of a file holds each column of a schema.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/examples/feature_reader.h"
#include "holdall/data/text/text_file.h"

namespace holdall::detail {

/// Training reads every column that has a part, evaluation does without the time, and prediction
/// needs the features alone.
enum class Purpose : std::uint8_t { training, evaluation, prediction };

inline constexpr std::size_t kAbsent = static_cast<std::size_t>(-1);

struct Binding {
  bool header = false;
  /// How many cells each line has.
  std::size_t cells = 0;
  /// For each column of the schema, its cell or kAbsent.
  std::vector<std::size_t> column_cells;
  std::vector<std::size_t> kept_cells;
  CellStyle style;
  /// Whether a line of bare separators is a row, with every value missing.
  bool has_empty_rows = false;
};

/// Matches columns by name if the file has a header, and by position otherwise.
Binding bind_columns(Source& source, const Schema& schema, Purpose purpose,
                     std::span<const std::string> keep);

}  // namespace holdall::detail
