// Internal: some rows of any input, as typed columns.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/schema.h"
#include "holdall/data/values/value.h"

namespace holdall::detail {

/// A byte for each row, 1 or 0.
using Mask = std::vector<std::uint8_t>;

/// One column of a block, with each of its values listed about once. Most values of a log recur within a
/// block, so they are classified, hashed and looked up once and not for every cell.
struct TypedColumn {
  std::size_t values() const { return types.size(); }
  Value value(std::size_t code) const {
    return {types[code], {bytes.data() + starts[code], starts[code + 1] - starts[code]}};
  }
  Value operator[](std::size_t row) const { return value(codes[row]); }
  /// How many rows have each value. It may be none.
  std::vector<std::uint32_t> uses() const;
  /// XXH3 of each value's bytes. With the seed 0, that is `key_of` them.
  std::vector<std::uint64_t> hashes(std::uint64_t seed = 0) const;
  bool is_all_text() const;
  /// These rows, and no value that only the others have.
  TypedColumn select(std::span<const std::uint32_t> rows) const;

  /// The kind that the source's type for the column settles.
  std::optional<ColumnKind> declared;
  /// For each row, its value's place in the lists below.
  std::vector<std::uint32_t> codes;
  std::vector<ValueType> types;
  /// Where each value starts in `bytes`, and where the last one ends.
  std::vector<std::uint32_t> starts = {0};
  std::string bytes;
};

/// A column with one value in all of its rows.
TypedColumn constant_column(Value value, std::size_t rows);

/// Its high bits choose where a builder remembers the value with this word.
constexpr std::uint64_t slot_hash(std::uint64_t word) { return (word ^ word >> 32) * 0x9E3779B97F4A7C15; }

class ColumnBuilder {
 public:
  /// `slots` is how many recent values it recognises: a power of two.
  explicit ColumnBuilder(std::size_t slots = 1) : slots_(slots) {}

  std::size_t rows() const { return column_.codes.size(); }
  void reserve(std::size_t rows) { column_.codes.reserve(rows); }
  /// For rows that each have their own short value.
  void reserve_values(std::size_t rows);
  void add(const Value& value);
  /// Leaves it empty.
  TypedColumn finish();

 private:
  struct Slot {
    /// The bytes of a short value, or the hash of a longer one.
    std::uint64_t word = 0;
    /// Its size and type, and never 0.
    std::uint32_t shape = 0;
    std::uint32_t code = 0;
  };

  std::vector<Slot> slots_;
  TypedColumn column_;
};

/// The rows of an input that could not be read.
struct BadRows {
  void add(std::int64_t line, const char* fault);
  /// `other` is about the same source or a later one.
  void merge(const BadRows& other);

  std::int64_t count = 0;
  /// The earliest one's source, line and message.
  std::size_t source = 0;
  std::int64_t first_line = 0;
  std::string first_fault;
};

struct ColumnBlock {
  std::size_t rows() const { return lines.size(); }
  /// Removes the rows that are not marked.
  void keep_rows(const Mask& kept);
  /// As for a column. The rows must be good.
  ColumnBlock select(std::span<const std::uint32_t> some) const;

  /// In the source's order. One that nobody wants may be empty.
  std::vector<TypedColumn> columns;
  /// Each row's line in a file, or its number in a table.
  std::vector<std::int64_t> lines;
  /// Empty, or for each row whether it could be read. The others stand for malformed lines, and are empty.
  Mask is_good;
  BadRows bad_rows;
};

/// The sum of a hash of each row, so that their order and their cutting into blocks make no difference. A
/// column counts with its key, and not at all if that is 0.
std::uint64_t sum_of_rows(const ColumnBlock& block, std::span<const std::uint64_t> column_keys);

/// The columns and the lines as bytes. Models keep their held-back rows so, which makes it a stored format.
std::string serialise(const ColumnBlock& block);
ColumnBlock deserialise(std::string_view bytes);

}  // namespace holdall::detail
