#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/options.h"
#include "holdall/data/progress.h"

namespace holdall {

struct ColumnSummary {
  std::string name;
  ColumnKind kind = ColumnKind::category;
  /// For features: the rows in which it is empty.
  std::int64_t missing = 0;
  /// For categories and lists.
  std::int64_t distinct = 0;
  /// For numbers, vectors and the label. NaN if there are none.
  double lowest = 0;
  double highest = 0;
  double mean = 0;
  /// For a time, those three are seconds since 1970.
  TimeFormat time_format = TimeFormat::none;
  /// As in `Column`.
  bool has_both_readings = false;
  int length = 0;
};

struct DataSummary {
  std::int64_t rows = 0;
  /// Empty if there is no obvious label.
  std::string label;
  std::vector<ColumnSummary> columns;
  /// With `ReadOptions::skip_bad_lines`. They are not among the rows.
  std::int64_t bad_lines = 0;
  /// `label`, and any further ones.
  std::vector<std::string> labels;
};

/// Reads the files as training would, and tells what they hold.
DataSummary inspect(const Paths& paths, const ReadOptions& read = {}, const DataOptions& data = {},
                    std::span<const ColumnOptions> columns = {}, const ProgressHandler& progress = {});

}  // namespace holdall
