// Internal: from the cells of records to typed columns.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "holdall/data/source/column_block.h"

namespace holdall::detail {

/// It gives what a ColumnBuilder for each column would, and is several times as fast. A short cell becomes
/// one word while its line is in the cache, so that the search for equal cells reads consecutive words.
class CellColumns {
 public:
  /// `wanted` marks each of a record's cells. It has room for `rows` before it must grow.
  CellColumns(const Mask& wanted, std::size_t rows);

  /// The cells hold no NUL and last until `finish`, and eight bytes can be read from each one's start.
  void add(std::span<const std::string_view> cells);
  void add_empty();

  /// One for each cell of a record. Those that are not wanted are empty.
  std::vector<TypedColumn> finish() const;

 private:
  void reserve(std::size_t rows);
  /// The first column's word of a new row.
  std::uint64_t* add_row();

  std::size_t cells_;
  std::vector<std::uint32_t> wanted_;
  std::size_t rows_ = 0;
  std::size_t room_ = 0;
  /// `[wanted columns, room]`: the bytes of a short cell, or the hash of a long one.
  std::unique_ptr<std::uint64_t[]> words_;
  std::vector<std::vector<std::string_view>> long_cells_;
};

}  // namespace holdall::detail
