#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/enum_names.h"

namespace holdall {

/// libSVM files are libFM files.
enum class FileFormat : std::uint8_t { delimited, libfm, libffm };

constexpr auto enum_names(FileFormat) {
  return std::to_array<std::string_view>({"delimited", "libfm", "libffm"});
}

enum class ColumnKind : std::uint8_t { label, number, category, list, ignored };

constexpr auto enum_names(ColumnKind) {
  return std::to_array<std::string_view>({"label", "number", "category", "list", "ignored"});
}

enum class Task : std::uint8_t { classification, regression };

constexpr auto enum_names(Task) { return std::to_array<std::string_view>({"classification", "regression"}); }

enum class DecimalMark : std::uint8_t { point, comma };

constexpr auto enum_names(DecimalMark) { return std::to_array<std::string_view>({"point", "comma"}); }

enum class DateOrder : std::uint8_t { day_first, month_first };

constexpr auto enum_names(DateOrder) { return std::to_array<std::string_view>({"day_first", "month_first"}); }

/// What a column of times held in training. Dates as text are understood in all of them.
enum class TimeFormat : std::uint8_t { none, date, date_time, unix_time, yyyymmdd, yymmddhh };

constexpr auto enum_names(TimeFormat) {
  return std::to_array<std::string_view>({"none", "date", "date_time", "unix_time", "yyyymmdd", "yymmddhh"});
}

struct Column {
  std::string name;
  ColumnKind kind = ColumnKind::category;
  /// The name of its embedding table, if it is a feature.
  std::string table;
  /// 0 means the model's width.
  int width = 0;
  /// A number that is a time also gives its month, weekday and hour as categories.
  TimeFormat time_format = TimeFormat::none;
  /// A category in which true and yes, in any case, are 1, and false and no are 0.
  bool is_flag = false;

  bool is_feature() const { return kind != ColumnKind::label && kind != ColumnKind::ignored; }
};

struct Label {
  std::size_t column = 0;
  /// For a rule such as `rating>=4`: one of >=, <=, >, <, ==, !=, and what follows it. Otherwise empty.
  std::string comparison;
  std::string operand;
  /// Unset until the training files have been read.
  std::optional<Task> task;
  /// The two values of a classifier's label.
  double negative = 0;
  double positive = 1;
};

/// The columns of the training files, and the part that each plays.
struct Schema {
  FileFormat format = FileFormat::delimited;
  /// Whether the names came from a header line.
  bool header = false;
  std::vector<Column> columns;
  Label label;
  std::optional<std::size_t> weight_column;
  std::optional<std::size_t> time_column;
  /// How the first training file wrote numbers and dates. They hold for a file whose own cells do not tell.
  std::optional<DecimalMark> decimal;
  std::optional<DateOrder> date_order;

  /// The label's name, with its rule if it has one.
  std::string label_text() const;
  /// Whether a row holds any number of ids for this column, each with a weight.
  bool is_bag(const Column& column) const;
};

}  // namespace holdall
