// Internal: rows that come one by one, as a request's do, gathered into columns.
#pragma once

#include <vector>

#include "holdall/data/source/column_block.h"

namespace holdall::detail {

class RowCollector {
 public:
  explicit RowCollector(std::size_t columns = 0) : columns_(columns) {}

  /// The number of the row that is being given.
  std::int64_t row() const { return first_row_ + static_cast<std::int64_t>(rows_); }
  /// Whether that row has a value for the column.
  bool has(std::size_t column) const { return column < columns_.size() && columns_[column].rows() > rows_; }
  /// Once for a row and a column. A new column is absent from the earlier rows. Copying a value that was
  /// just written would stall the processor, hence the reference.
  void set(std::size_t column, const Value& value);
  void end_row() { ++rows_; }
  /// Before the first row, counts one that is not given.
  void skip_row() { ++first_row_; }

  /// Whether it has enough for a block.
  bool is_full() const;
  /// The rows that have ended since the last call.
  ColumnBlock take();

 private:
  void fill_up(ColumnBuilder& column) const;

  std::vector<ColumnBuilder> columns_;
  std::int64_t first_row_ = 0;
  std::size_t rows_ = 0;
  std::size_t bytes_ = 0;
};

/// A string as a file's cell would hold it: without spaces around it, and with line feeds alone. The result
/// may lie in `scratch`.
Value cell_of_string(std::string_view text, std::string& scratch);

}  // namespace holdall::detail
