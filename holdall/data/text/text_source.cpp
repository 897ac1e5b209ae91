#include "holdall/data/text/text_source.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/record_features.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kNoLabelCause = "is not a label; drop the rows that have none";

class RowParser {
 public:
  RowParser(const TextBlock& text, const ParseContext& context)
      : context_(context),
        schema_(context.schema),
        style_(context.binding.style),
        records_(text.text, text.first_line, context.dialect, context.file),
        features_(schema_, context.binding, text.text),
        operand_(to_number(schema_.label.operand)),
        reads_label_(context.purpose != Purpose::prediction && schema_.label.column != kNoLabel),
        log_(context.logs_ids ? schema_.columns.size() : 0) {
    block_.words.reserve(text.text.size() / 4);
  }

  RawBlock parse(bool starts_with_header) {
    if (starts_with_header) records_.next();
    while (true) {
      const std::size_t start = block_.words.size();
      try {
        if (!records_.next()) break;
        parse_record();
      } catch (const ValueError& error) {
        if (!context_.skips_bad_lines) throw;
        if (block_.bad_lines++ == 0) block_.first_fault = error.what();
        block_.words.resize(start);
        block_.kept.resize(block_.rows * context_.binding.kept_cells.size());
        if (context_.purpose == Purpose::prediction) push_stand_in();
      }
      log_.flush();
      if (block_.words.size() == start) continue;
      block_.words[start] = block_.words.size() - start;
      ++block_.rows;
    }
    block_.id_records = std::move(log_.records);
    return std::move(block_);
  }

 private:
  void parse_record() {
    if (!context_.binding.has_empty_rows && std::ranges::all_of(records_.cells(), &std::string_view::empty))
      return;
    block_.words.push_back(0);
    schema_.format == FileFormat::delimited ? parse_delimited() : parse_sparse();
  }

  void push_stand_in() {
    block_.words.push_back(0);
    for (const double value : {0.0, kStandInWeight, 0.0}) push_real(value);
    for (const Column& column : schema_.columns) {
      if (!column.is_feature()) continue;
      schema_.is_bag(column) ? block_.words.push_back(0)
                             : static_cast<void>(push_feature(column, "", {}, block_.words, log_));
    }
    const auto& cells = records_.cells();
    for (const std::size_t cell : context_.binding.kept_cells)
      block_.kept.emplace_back(cells.size() == context_.binding.cells ? cells[cell] : "");
  }

  void push_real(double value) { block_.words.push_back(std::bit_cast<std::uint64_t>(value)); }

  [[noreturn]] void refuse(std::size_t column, std::string_view cell, std::string_view cause) const {
    fail("{}: column {}: {} {}", records_.place(), quote(schema_.columns[column].name),
         cell.empty() ? "an empty cell" : quote(cell), cause);
  }

  void refuse_localised(std::size_t column, std::string_view cell) const {
    if (is_localised_number(cell) || to_number(cell)) refuse(column, cell, number_fault(cell, style_));
  }

  std::optional<double> label_of(std::string_view cell) const {
    const std::optional<double> number = to_local_number(cell, style_.decimal);
    if (!number) refuse_localised(schema_.label.column, cell);
    return number ? number : to_label(cell);
  }

  bool rule_holds(std::string_view cell) const {
    const Label& label = schema_.label;
    if (!operand_) {
      // "none" is as likely to be the name of an outcome.
      const bool is_equal = equal_in_any_case(cell, label.operand);
      if (!is_equal && is_missing(cell) && lowercase(cell) != "none")
        refuse(label.column, cell, kNoLabelCause);
      return is_equal == (label.comparison == "==");
    }
    const std::optional<double> number = label_of(cell);
    if (!number) refuse(label.column, cell, "is not a number, which the label's rule needs");
    if (*number == *operand_) return label.comparison.ends_with('=') && label.comparison != "!=";
    return label.comparison == "!=" || label.comparison.starts_with(*number < *operand_ ? '<' : '>');
  }

  double parse_label(std::string_view cell) {
    const Label& label = schema_.label;
    if (cell.empty()) refuse(label.column, cell, kNoLabelCause);
    if (!label.comparison.empty()) return rule_holds(cell) ? 1 : 0;
    const std::optional<double> parsed = label_of(cell);
    if (!parsed) {
      if (is_missing_number(cell) || is_infinity(cell)) refuse(label.column, cell, kNoLabelCause);
      refuse(label.column, cell,
             "is not a number, true/false or yes/no; for other labels give a rule such as --label "
             "'action==buy'");
    }
    const double value = *parsed;
    if (std::abs(value) > kLargestValue) refuse(label.column, cell, "is too large for a label");
    const bool usual = value == 0 || std::abs(value) == 1;
    if (!usual && block_.first_unusual_label.empty()) {
      block_.first_unusual_label = fmt::format("{}: the label is {}", records_.place(), quote(cell));
    }
    if (label.task != Task::classification || value == label.positive || value == label.negative)
      return value;
    // 0 and -1 are two spellings of "no".
    if (usual && label.positive == 1 && (label.negative == 0 || label.negative == -1)) return label.negative;
    refuse(
        label.column, cell,
        fmt::format("is neither of the training data's labels, {} and {}", label.negative, label.positive));
  }

  double parse_weight(std::size_t column, std::string_view cell) const {
    const double weight = to_local_number(cell, style_.decimal).value_or(-1);
    if (is_localised_number(cell) && weight < 0) refuse_localised(column, cell);
    if (weight < 0 || weight > kLargestValue)
      refuse(column, cell, "is not a weight, a number from 0 to 1e18");
    return weight;
  }

  double parse_time(std::size_t column, std::string_view cell) const {
    if (const auto number = to_local_number(cell, style_.decimal)) return *number;
    if (const auto date = to_date(cell, style_.date_order)) return *date;
    refuse(column, cell,
           is_date(cell) ? date_fault(cell, style_)
                         : "is not a time: a number, or a date such as 2024-05-17 or 2024-05-17 08:30:00");
  }

  [[noreturn]] void refuse_feature(std::size_t index, std::string_view cell) const {
    const Column& column = schema_.columns[index];
    const std::string fault =
        column.time_format == TimeFormat::none ? number_fault(cell, style_) : date_fault(cell, style_);
    refuse(index, cell,
           fault + "; if the column holds names, train with --kind " + quote(column.name + "=category"));
  }

  // Two stray quotes would make one row of all between them. TSV is often written without quoting, while in
  // CSV it may be a text with commas.
  void check_swallowed_lines() {
    const char delimiter = context_.dialect.delimiter;
    for (const std::string_view cell : records_.cells()) {
      const auto breaks = static_cast<std::size_t>(std::ranges::count(cell, '\n'));
      const auto delimiters = static_cast<std::size_t>(std::ranges::count(cell, delimiter));
      if (delimiters == 0 || delimiters != breaks * (context_.binding.cells - 1)) continue;
      const std::string doubt = fmt::format(
          "{}: a quoted cell holds what look like {} more rows; if quotes are plain text here, set "
          "read.quotes=false",
          records_.place(), breaks);
      if (delimiter == '\t') throw ValueError(doubt);
      if (block_.first_doubt.empty()) block_.first_doubt = doubt;
    }
  }

  void parse_delimited() {
    const auto& cells = records_.cells();
    const Binding& binding = context_.binding;
    if (cells.size() != binding.cells) {
      fail("{}: the line has {} cell{}, but the {} has {}", records_.place(), cells.size(),
           cells.size() == 1 ? "" : "s", binding.header ? "header" : "first line", binding.cells);
    }
    const auto cell_of = [&](std::size_t column) { return cells[binding.column_cells[column]]; };
    const auto wanted = [&](std::optional<std::size_t> column, bool for_purpose) {
      return for_purpose && column && binding.column_cells[*column] != kAbsent ? *column : kAbsent;
    };
    if (records_.spans_lines()) check_swallowed_lines();
    const std::size_t weight = wanted(schema_.weight_column, context_.purpose != Purpose::prediction);
    const std::size_t time = wanted(schema_.time_column, context_.purpose == Purpose::training);
    push_real(reads_label_ ? parse_label(cell_of(schema_.label.column)) : 0);
    push_real(weight != kAbsent ? parse_weight(weight, cell_of(weight)) : 1);
    push_real(time != kAbsent ? parse_time(time, cell_of(time)) : 0);
    if (const auto unfit = features_.push(cells, block_.words, log_)) refuse_feature(*unfit, cell_of(*unfit));
    for (const std::size_t cell : binding.kept_cells) block_.kept.emplace_back(cells[cell]);
  }

  // Each of libFM's cells is a field of its own, so that a factorisation machine sees every pair. The last
  // field takes what is left over.
  void parse_sparse() {
    std::span<const std::string_view> cells = records_.cells();
    const bool has_label = cells.front().find(':') == std::string_view::npos;
    if (!has_label && reads_label_) fail("{}: the line does not start with a label", records_.place());
    push_real(reads_label_ ? parse_label(cells.front()) : 0);
    push_real(1);
    push_real(0);
    block_.kept.insert(block_.kept.end(), context_.binding.kept_cells.size(),
                       std::string(has_label ? cells.front() : ""));
    if (has_label) cells = cells.subspan(1);
    const bool has_fields = schema_.format == FileFormat::libffm;
    const std::size_t last_field = schema_.columns.size() - 2;
    ids_.clear();
    for (const std::string_view cell : cells) {
      std::optional<LibfmCell> parsed = has_fields ? to_libffm_cell(cell) : to_libfm_cell(cell);
      const std::size_t field = std::min(has_fields && parsed ? parsed->field : ids_.size(), last_field);
      if (!parsed || std::abs(parsed->value) > kLargestValue)
        refuse(field + 1, cell, has_fields ? "is not libFFM's field:id:value" : "is not libFM's id:value");
      ids_.push_back({parsed->id, parsed->value, field});
    }
    if (!std::ranges::is_sorted(ids_, {}, &LibfmCell::field))
      std::ranges::stable_sort(ids_, {}, &LibfmCell::field);
    auto next = ids_.begin();
    for (std::size_t field = 0; field <= last_field; ++field) {
      const auto end =
          std::find_if(next, ids_.end(), [&](const LibfmCell& its) { return its.field != field; });
      const std::span<const LibfmCell> own(std::exchange(next, end), end);
      if (!schema_.columns[field + 1].is_feature()) continue;
      log_.column = field + 1;
      block_.words.push_back(own.size());
      for (const LibfmCell& its : own) {
        block_.words.push_back(key_of(its.id, log_));
        push_real(its.value);
      }
    }
  }

  const ParseContext& context_;
  const Schema& schema_;
  const CellStyle& style_;
  RecordSplitter records_;
  RecordFeatures features_;
  std::optional<double> operand_;
  bool reads_label_;
  IdLog log_;
  std::vector<LibfmCell> ids_;
  RawBlock block_;
};

}  // namespace

RawBlock parse_block(const TextBlock& text, const ParseContext& context, bool starts_with_header) {
  return RowParser(text, context).parse(starts_with_header);
}

}  // namespace holdall::detail
