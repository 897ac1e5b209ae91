#include "holdall/data/source/row_collector.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace holdall::detail {

void RowCollector::fill_up(ColumnBuilder& column) const {
  while (column.rows() < rows_) column.add({ValueType::absent});
}

void RowCollector::set(std::size_t column, const Value& value) {
  if (column >= columns_.size()) columns_.resize(column + 1);
  ColumnBuilder& its = columns_[column];
  // A second row mostly means many, and growing to those step by step would take longer than reading them.
  constexpr std::size_t kLikelyRows = 128;
  if (its.rows() == 1 && columns_.size() <= 256) its.reserve_values(kLikelyRows);
  if (its.rows() != rows_) fill_up(its);
  its.add(value);
  bytes_ += value.bytes.size();
}

bool RowCollector::is_full() const {
  constexpr std::size_t kBlockBytes = std::size_t{1} << 19;
  return bytes_ + 8 * rows_ * std::max<std::size_t>(columns_.size(), 1) >= kBlockBytes;
}

ColumnBlock RowCollector::take() {
  ColumnBlock block{.lines = std::vector<std::int64_t>(rows_)};
  std::iota(block.lines.begin(), block.lines.end(), first_row_);
  block.columns.reserve(columns_.size());
  for (ColumnBuilder& column : columns_) {
    const bool is_absent = column.rows() == 0;
    if (!is_absent) fill_up(column);
    block.columns.push_back(is_absent ? constant_column({ValueType::absent}, rows_) : column.finish());
  }
  first_row_ = row();
  rows_ = bytes_ = 0;
  return block;
}

Value cell_of_string(std::string_view text, std::string& scratch) {
  const auto is_space = [](char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  if (std::ranges::find(text, '\r') == text.end()) return Value::text(text);
  scratch.clear();
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) scratch += text[i];
  }
  return Value::text(scratch);
}

}  // namespace holdall::detail
