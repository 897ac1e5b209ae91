#include "holdall/data/record_features.h"

#include <bit>
#include <cstring>
#include <limits>

#include "holdall/data/values/words.h"

namespace holdall::detail {

RecordFeatures::RecordFeatures(const Schema& schema, const Binding& binding, std::string_view text)
    : schema_(schema), style_(binding.style), text_(text) {
  for (std::size_t index = 0; schema.format == FileFormat::delimited && index < schema.columns.size();
       ++index) {
    const Column& column = schema.columns[index];
    if (!column.is_feature()) continue;
    if (runs_.empty() || runs_.back().other) runs_.emplace_back();
    const Step step{index, binding.column_cells[index], column.kind == ColumnKind::number};
    if (step.is_number ? column.time_format == TimeFormat::none
                       : column.kind == ColumnKind::category && !column.is_flag && !style_.has_comma_zeros) {
      runs_.back().plain.push_back(step);
    } else {
      runs_.back().other = step;
    }
  }
}

// For up to eight digits, or none. It does not branch on how many they are, which changes from row to row.
inline bool RecordFeatures::read_count(std::string_view cell, std::uint64_t& word) const {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  const auto place =
      reinterpret_cast<std::uintptr_t>(cell.data()) - reinterpret_cast<std::uintptr_t>(text_.data());
  if (cell.size() > 8 || place > text_.size() || text_.size() - place < 8) return false;
  std::uint64_t digits = 0;
  std::memcpy(&digits, &text_[place], 8);
  // What follows the cell drops out, and zeros come in before it. One shift cannot be by 64.
  const std::size_t half_shift = 32 - 4 * cell.size();
  digits = (digits ^ '0' * kOnes) << half_shift << half_shift;
  if (((digits | (digits + 6 * kOnes)) & 0xF0 * kOnes) != 0) return false;
  // Neighbours join into numbers of two digits, then four, then eight.
  digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF;
  digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF;
  const auto count = static_cast<std::int32_t>(digits * 10000 + (digits >> 32));
  constexpr auto kMissing = std::bit_cast<std::uint64_t>(std::numeric_limits<double>::quiet_NaN());
  word = std::bit_cast<std::uint64_t>(static_cast<double>(count)) | (kMissing & -std::uint64_t{cell.empty()});
  return true;
}

std::optional<std::size_t> RecordFeatures::push(std::span<const std::string_view> cells,
                                                std::vector<std::uint64_t>& words, IdLog& log) const {
  for (const Run& run : runs_) {
    const std::vector<Step>& plain = run.plain;
    words.resize(words.size() + plain.size());
    std::uint64_t* word = words.data() + (words.size() - plain.size());
    for (const Step& step : plain) {
      const std::string_view cell = cells[step.cell];
      if (!step.is_number) {
        log.column = step.column;
        *word = key_of(cell, log);
      } else if (!read_count(cell, *word)) {
        const std::optional<double> number = feature_number(cell, style_);
        if (!number) return step.column;
        *word = std::bit_cast<std::uint64_t>(*number);
      }
      ++word;
    }
    const std::optional<Step> other = run.other;
    if (!other) continue;
    log.column = other->column;
    if (!push_feature(schema_.columns[other->column], cells[other->cell], style_, words, log))
      return other->column;
  }
  return {};
}

}  // namespace holdall::detail
