// Internal: a file, a data frame or the rows of a request, as blocks of typed columns.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "holdall/data/source/column_block.h"

namespace holdall::detail {

enum class SourceKind : std::uint8_t {
  /// A file of text, whose rows go by their lines.
  text,
  /// A data frame, or a Parquet or Arrow file.
  table,
  /// Rows that a program gives one by one, as in a request. Each is read by itself.
  rows
};

/// The columns of a libFM or libFFM file: its label, and all the other cells as one sparse value.
inline constexpr std::size_t kSparseLabel = 0;
inline constexpr std::size_t kSparseCells = 1;

/// A value that all rows of an input have in a column.
struct SharedCell {
  Value value() const { return {type, bytes}; }

  std::string column;
  ValueType type = ValueType::text;
  std::string bytes;
};

struct SourceInfo {
  /// Such as `day.csv:17`, or `rows[3]`.
  std::string place(std::int64_t line) const;
  /// Such as `day.csv:17: column "age"`, or `rows[3]["age"]`.
  std::string place(std::int64_t line, std::string_view column) const;
  /// Those that it holds itself.
  std::size_t own_columns() const { return columns.size() - shared.size(); }

  std::string name;
  SourceKind kind = SourceKind::text;
  FileFormat format = FileFormat::delimited;
  std::vector<std::string> columns;
  /// Otherwise the columns' names are made up.
  bool has_header = true;
  bool has_rows = true;
  /// pandas and R write the row numbers there.
  bool is_first_column_unnamed = false;
  bool has_semicolons = false;
  /// The last columns, which the caller or the names of a file's folders give.
  std::vector<SharedCell> shared;
  /// For a file without a header, some rows by which to judge what its columns are.
  std::vector<std::vector<std::string>> first_rows;
  /// For the user, such as of a column whose type cannot be read.
  std::vector<std::string> warnings;
};

struct DecodeOptions {
  /// Which of the source's columns are wanted. Empty means all.
  Mask columns;
  bool skips_bad_lines = false;
  /// Otherwise a line of bare separators is no row.
  bool has_empty_rows = false;
  /// Whether a line that is skipped leaves an empty row in its place.
  bool keeps_bad_lines = false;
};

/// Some rows that are read, and not yet parsed.
class SourcePiece {
 public:
  virtual ~SourcePiece() = default;
  /// It may run on any thread, beside the source's and other pieces' work. Throws ValueError at the first
  /// malformed line, unless it skips those. `warning` may be set, about a line that is read in doubt.
  virtual ColumnBlock decode(const DecodeOptions& options, std::string& warning) = 0;
  /// Equal for equal rows.
  virtual std::uint64_t checksum() = 0;

  /// The last piece has at least some dozens of rows, if the source does.
  bool is_last = false;
  /// The reader sets it, unless ranks share the source.
  bool is_first = false;
};

/// It is read once, so a pipe or a stream works too.
class Source {
 public:
  virtual ~Source() = default;
  virtual const SourceInfo& info() const = 0;
  /// Null at the end.
  virtual std::unique_ptr<SourcePiece> next() = 0;
  /// How much has been read, or -1 if that is unknown.
  virtual double share_read() const { return -1; }
};

/// A piece that is parsed already, as `serialise` has written it.
std::unique_ptr<SourcePiece> serialised_piece(std::string bytes);

/// A source of blocks that are in memory.
std::unique_ptr<Source> source_of_blocks(SourceInfo info, std::vector<ColumnBlock> blocks);

}  // namespace holdall::detail
