#include "holdall/data/reading/row_faults.h"

#include <fmt/core.h>

#include <algorithm>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {

std::string RowFaults::message(std::size_t row, std::string_view column, Value value,
                               std::string_view end) const {
  const std::string place = source_.place(block_.lines[row], column);
  if (value.type == ValueType::absent && source_.kind == SourceKind::rows)
    return place + " is missing; give null or None if it has no value";
  if (value.type == ValueType::unreadable)
    return fmt::format("{}: no column can hold a value of type {}", place, printable(value.bytes));
  return fmt::format("{}: {} {}", place, value.is_empty() ? "an empty cell" : quote(text_of(value)), end);
}

void RowFaults::refuse(std::size_t row, std::string_view column, Value value, std::string_view cause) {
  is_good.resize(block_.rows(), 1);
  if (std::exchange(is_good[row], 0) == 0) return;
  const bool is_first = bad_rows.count == 0 || block_.lines[row] < bad_rows.first_line;
  bad_rows.add(block_.lines[row], is_first ? message(row, column, value, cause).c_str() : "");
}

void RowFaults::mark_bad_rows() {
  for (std::size_t row = 0; row < block_.rows(); ++row) {
    if (const auto cause = causes_.find(values_->codes[row]); cause != causes_.end())
      refuse(row, column_, (*values_)[row], cause->second);
  }
  causes_.clear();
}

void RowFaults::doubt(Doubt doubt, std::string_view remark) {
  if (std::ranges::any_of(
          warnings, [&](const ColumnWarning& its) { return its.doubt == doubt && its.column == column_; }))
    return;
  const auto row = std::ranges::find(values_->codes, code_);
  if (row == values_->codes.end()) return;
  warnings.push_back({std::string(column_), doubt,
                      message(row - values_->codes.begin(), column_, values_->value(code_), remark)});
}

bool WarningsOnce::has_given(const std::string& column, Doubt doubt) const {
  const std::scoped_lock lock(mutex_);
  return given_.contains({column, doubt});
}

void WarningsOnce::give(const ColumnWarning& warning) {
  std::unique_lock lock(mutex_);
  const bool is_new = given_.emplace(warning.column, warning.doubt).second;
  // The log may wait for an interpreter's lock.
  lock.unlock();
  if (is_new) log(LogLevel::warning, warning.text);
}

}  // namespace holdall::detail
