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

enum class ColumnKind : std::uint8_t { label, number, category, list, ignored, vector };

constexpr auto enum_names(ColumnKind) {
  return std::to_array<std::string_view>({"label", "number", "category", "list", "ignored", "vector"});
}

enum class Task : std::uint8_t { classification, regression };

constexpr auto enum_names(Task) { return std::to_array<std::string_view>({"classification", "regression"}); }

enum class DecimalMark : std::uint8_t { point, comma };

constexpr auto enum_names(DecimalMark) { return std::to_array<std::string_view>({"point", "comma"}); }

enum class DateOrder : std::uint8_t { day_first, month_first };

constexpr auto enum_names(DateOrder) { return std::to_array<std::string_view>({"day_first", "month_first"}); }

/// What a column of times held in training. Dates as text are understood in all of them.
enum class TimeFormat : std::uint8_t { none, date, date_time, unix_time, yyyymmdd, yymmddhh, yyyymmddhh };

constexpr auto enum_names(TimeFormat) {
  return std::to_array<std::string_view>(
      {"none", "date", "date_time", "unix_time", "yyyymmdd", "yymmddhh", "yyyymmddhh"});
}

/// What most ids of a column are. The spellings of one such id are one value.
enum class IdForm : std::uint8_t { text, whole_number, uuid };
constexpr auto enum_names(IdForm) {
  return std::to_array<std::string_view>({"text", "whole_number", "uuid"});
}

/// Which spellings of a column's values mean the same. Training works it out from all rows. The defaults are
/// what holds for the models that were saved without it.
struct Normalisation {
  /// And a no-break space is a space.
  bool composes_accents = false;
  IdForm id_form = IdForm::text;
  /// The lengths of the ids that had leading zeros.
  std::vector<int> padded_widths;
  /// All ids have that one length, so a shorter one has lost its zeros.
  bool is_always_padded = false;

  /// Each of these characters ends an item of a list.
  std::string separators = "|";
  /// A list may also be in brackets, or be joined by another mark, and a declared list's items stay whole.
  bool reads_any_list = false;

  /// A bin ends halfway to the next one's lowest value, so that rounding moves no number to another bin.
  bool cuts_between_values = false;
  /// Whether 12% is 12, and not 0.12.
  bool percent_is_unit = false;
  /// Set if every number had a percent sign: the largest in size, as a fraction.
  std::optional<double> largest_percent;

  /// Set if all dates with a time of day had a zone, or none had.
  std::optional<bool> has_zone;
  /// In seconds since 1970. If set, a number may be a time in any unit or compact form.
  std::optional<double> latest_time;
};

/// The shares of a column's cells, and of its distinct values, that have no row of their own.
struct UnknownShares {
  double uses = 0;
  double distinct = 0;
};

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
  /// Whole numbers that may be ids or amounts. The model gets them as a category and as a number.
  bool has_both_readings = false;
  /// Its values come from folders named NAME=VALUE, so it has no place in a file without a header.
  bool is_partition = false;
  /// Some training files lack it, so any other input may too.
  bool is_optional = false;
  /// How many numbers a vector has.
  int length = 0;
  Normalisation normalisation;
  /// As measured on the validation rows.
  std::optional<UnknownShares> unknown;
  /// Set if its values come from a side file: the place of that in `Schema::joins`.
  std::optional<std::size_t> join;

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

/// What the weights of the training rows stand for.
enum class WeightUse : std::uint8_t {
  /// A factor on the loss and nothing more, as in the models that were saved without this.
  factor,
  /// The same, but a row of weight 0 is left out.
  importance,
  /// Each row stands for that many equal ones.
  count
};
constexpr auto enum_names(WeightUse) {
  return std::to_array<std::string_view>({"factor", "importance", "count"});
}

/// A side file, whose columns are added to each row by a key.
struct Join {
  /// The file's, without its folder and its ending.
  std::string name;
  std::size_t key_column = 0;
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
  /// How most training files wrote numbers and dates. They hold for a file whose own cells do not tell.
  std::optional<DecimalMark> decimal;
  std::optional<DateOrder> date_order;
  WeightUse weight_use = WeightUse::factor;
  /// Of the time column. With `none`, its numbers only give an order.
  TimeFormat time_column_format = TimeFormat::none;
  /// For libFM and libFFM: the cells' order and their zeros mean nothing, and outliers are damped. Otherwise
  /// libFM's n-th cell is column `fn`.
  bool normalises_sparse_rows = false;
  std::vector<Join> joins;
  /// Both are set for a recommender, which need not have a label.
  std::optional<std::size_t> user_column;
  std::optional<std::size_t> item_column;
  /// Those that the model predicts beside `label`.
  std::vector<Label> more_labels;
  /// Set only while a run reads its rows, for the AUC within each group.
  std::optional<std::size_t> group_column;

  bool is_recommender() const { return item_column.has_value(); }
  bool has_label() const { return label.column < columns.size(); }
  /// Whether a side file is joined by it.
  bool is_key(std::size_t column) const;
  /// `label` has the index 0, and `more_labels` follow it.
  std::size_t label_count() const { return 1 + more_labels.size(); }
  const Label& label_at(std::size_t index) const { return index == 0 ? label : more_labels[index - 1]; }
  Label& label_at(std::size_t index) { return index == 0 ? label : more_labels[index - 1]; }
  /// Whether some label comes from it.
  bool is_label(std::size_t column) const;
  /// A label's name, with its rule if it has one. Empty without a label.
  std::string label_text(std::size_t index = 0) const;
  std::vector<std::string> label_texts() const;
  /// Whether a row holds any number of ids for this column, each with a weight.
  bool is_bag(const Column& column) const;
};

}  // namespace holdall
