#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/data/schema.h"
#include "holdall/embedding/admission.h"

namespace holdall {

namespace config {
class Fields;
}

/// Files, folders, patterns such as "day_*.csv", or "-" for standard input.
using Paths = std::vector<std::filesystem::path>;

/// A side file, which has one row for each value of a key.
struct JoinFile {
  std::filesystem::path path;
  /// Empty for the one column that it shares with the data.
  std::string key;
};

enum class UnnamedColumn : std::uint8_t { first, last };

constexpr auto enum_names(UnnamedColumn) { return std::to_array<std::string_view>({"first", "last"}); }

/// How files are read, for training and for prediction alike. What is unset is detected.
struct ReadOptions {
  std::optional<FileFormat> format;
  std::string delimiter;
  std::optional<bool> header;
  bool quotes = true;
  std::int64_t max_line_bytes = 1 << 24;
  std::int64_t max_columns = 4096;
  std::string encoding;
  std::optional<std::int64_t> skip_lines;
  std::optional<UnnamedColumn> unnamed_column;
  std::optional<DecimalMark> decimal;
  std::optional<DateOrder> date_order;
  bool skip_bad_lines = false;
  bool backslashes = false;
};

/// How rows become training examples.
struct DataOptions {
  std::string label;
  std::optional<Task> task;
  std::string weight;
  std::string time;
  std::vector<std::string> ignore;
  double holdout = 0.1;
  std::int64_t min_count = 2;
  std::int64_t max_vocabulary = 20'000'000;
  int bins = 64;
  std::int64_t counting_bytes = 1 << 28;
  std::int64_t shuffle_rows = 1 << 18;
  std::string temp_dir;
  /// If set, a full vocabulary makes room for new values.
  std::optional<Eviction> eviction;
  bool keep_ids = true;
  /// With these two columns, the rows are a log of interactions, from which a recommender learns.
  std::string user;
  std::string item;
  /// Further columns or rules, which the same model predicts beside `label`.
  std::vector<std::string> more_labels;
  /// The column within whose values the AUC is also measured.
  std::string group;
  /// For the training and validation rows, before they go to `temp_dir`. If unset, it follows from the
  /// machine.
  std::optional<std::int64_t> memory_bytes;
};

/// Overrides for one column.
struct ColumnOptions {
  std::string name;
  std::optional<ColumnKind> kind;
  std::optional<int> width;
  std::string table;
};

void describe(config::Fields& fields, ReadOptions& options);
void describe(config::Fields& fields, DataOptions& options);
void describe(config::Fields& fields, ColumnOptions& options);

}  // namespace holdall
