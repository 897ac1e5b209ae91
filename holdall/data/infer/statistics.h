// Internal: what the values of a column look like, over all rows. Each figure is a sum, an extreme or a set,
// so neither the order of the rows nor their split among files, threads and ranks can change it.
#pragma once

#include <array>
#include <cstdint>

#include "holdall/data/source/column_block.h"
#include "holdall/data/values/style.h"

namespace holdall::detail {

enum class Shape : std::uint8_t {
  empty,
  /// Such as NA or null.
  missing,
  /// Missing among numbers, and perhaps a name elsewhere, such as a dash.
  placeholder,
  /// True, false, yes or no.
  flag,
  /// 0 or 1.
  bit,
  whole,
  /// Surely an amount: it has a fraction, a currency or percent sign, or is a duration.
  amount,
  /// Such as 1,234, which is whole or not by the source's style.
  doubtful,
  infinity,
  date,
  uuid,
  word,
  list
};

struct ShapeCounts {
  std::int64_t& operator[](Shape shape) { return counts.at(static_cast<std::size_t>(shape)); }
  std::int64_t operator[](Shape shape) const { return counts.at(static_cast<std::size_t>(shape)); }
  void operator+=(const ShapeCounts& other);

  std::int64_t all() const;
  std::int64_t numbers() const;
  /// Neither numbers, lists nor missing.
  std::int64_t words() const;
  /// A stray word among numbers is a fault to report, not a reason to take each number for a name.
  bool are_numbers() const { return numbers() != 0 && words() * 100 <= numbers(); }

  std::array<std::int64_t, static_cast<std::size_t>(Shape::list) + 1> counts{};
};

/// What may differ from one source to the next.
struct SourceStatistics {
  void operator+=(const SourceStatistics& other);

  StyleEvidence style;
  /// Sets of numbers below 64, as bits: the lengths of the ids that are all digits, and of those that have
  /// leading zeros.
  std::uint64_t widths = 0;
  std::uint64_t padded_widths = 0;
  /// Sets of positions in `kListMarks`: those that are the likeliest of some cell, and of one that holds only
  /// digits beside them.
  std::uint8_t joining_marks = 0;
  std::uint8_t digit_joining_marks = 0;
  /// Declared, or in brackets.
  bool has_enclosed_lists = false;
};

struct ColumnStatistics {
  void operator+=(const ColumnStatistics& other);
  bool is_declared(ColumnKind kind) const { return ((declared >> static_cast<int>(kind)) & 1) != 0; }

  bool is_constant() const { return lowest_hash == highest_hash; }

  ShapeCounts cells;
  /// Of the cells that are lists.
  ShapeCounts items;
  /// The cells that could be a classifier's labels.
  std::int64_t labels = 0;
  /// The rows that were given one by one, and lack the field.
  std::int64_t absent = 0;
  /// At least this many cells have a value that occurs more than once. It alone depends on the order.
  std::int64_t recurring = 0;
  /// Cells or items with leading zeros, or too many digits for an amount.
  std::int64_t written_like_ids = 0;

  std::int64_t percents = 0;
  /// Of the numbers without a percent sign.
  std::int64_t over_one = 0;
  double largest_percent = 0;
  /// They differ if there are several currencies.
  char32_t lowest_currency = INT32_MAX;
  char32_t highest_currency = 0;

  /// They are equal if all cells are.
  std::size_t lowest_hash = SIZE_MAX;
  std::size_t highest_hash = 0;
  std::int64_t enclosed_lists = 0;
  std::int64_t filled_lists = 0;
  std::int64_t shortest_list = INT64_MAX;
  /// For libFM and libFFM, one more than the highest field.
  std::int64_t longest_list = 0;
  /// Declared as floats, or written with a point.
  std::int64_t float_items = 0;
  /// The positions in `kListMarks` of those that occur within an item, as bits.
  std::uint8_t inner_marks = 0;
  /// The kinds that sources have declared, as bits.
  std::uint8_t declared = 0;
};

struct BlockStatistics {
  ColumnStatistics column;
  SourceStatistics source;
};

/// With `is_list`, the user has said that the column holds lists or vectors, so any of `kListMarks` joins
/// items.
BlockStatistics statistics_of(const TypedColumn& column, bool is_list);

}  // namespace holdall::detail
