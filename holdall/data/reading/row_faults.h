// Internal: from the values that cannot be read, or are read in doubt, to their rows and to messages.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/data/source/source.h"

namespace holdall::detail {

/// What a warning about a column is about. Each is given once.
enum class Doubt : std::uint8_t {
  decimal_mark,
  date_order,
  time_zone,
  lost_digits,
  unknown_values,
  unmatched_keys
};

struct ColumnWarning {
  std::string column;
  Doubt doubt;
  std::string text;
};

/// Of one block.
class RowFaults {
 public:
  RowFaults(const SourceInfo& source, const ColumnBlock& block)
      : is_good(block.is_good), source_(source), block_(block) {}

  /// Calls `read(code, value)` for each of the column's values. If that throws ValueError, whose text must
  /// end a sentence about the value, the rows that have the value are bad.
  template <class Read>
  void for_each_value(const TypedColumn& values, std::string_view column, const Read& read) {
    values_ = &values;
    column_ = column;
    for (code_ = 0; code_ < values.values(); ++code_) {
      try {
        read(code_, values.value(code_));
      } catch (const ValueError& error) {
        causes_.emplace(code_, error.what());
      }
    }
    if (!causes_.empty()) mark_bad_rows();
  }

  /// Within `read`: `remark` ends a sentence about the value.
  void doubt(Doubt doubt, std::string_view remark);
  void refuse(std::size_t row, std::string_view column, Value value, std::string_view cause);

  /// Empty if all rows are good.
  Mask is_good;
  /// Without the block's own malformed lines.
  BadRows bad_rows;
  std::vector<ColumnWarning> warnings;

 private:
  std::string message(std::size_t row, std::string_view column, Value value, std::string_view end) const;
  void mark_bad_rows();

  const SourceInfo& source_;
  const ColumnBlock& block_;
  const TypedColumn* values_ = nullptr;
  std::string_view column_;
  std::size_t code_ = 0;
  std::map<std::size_t, std::string> causes_;
};

/// Threads may share it.
class WarningsOnce {
 public:
  bool has_given(const std::string& column, Doubt doubt) const;
  /// Logs it, unless it has logged one about the same column and doubt.
  void give(const ColumnWarning& warning);

 private:
  mutable std::mutex mutex_;
  std::set<std::pair<std::string, Doubt>> given_;
};

}  // namespace holdall::detail
