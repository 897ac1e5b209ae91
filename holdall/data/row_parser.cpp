#include "holdall/data/row_parser.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/cells.h"
#include "holdall/data/infer_schema.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kNoLabelCause = "is not a label; drop the rows that have none";

class RowParser {
 public:
  RowParser(const TextBlock& text, const ParseContext& context)
      : context_(context),
        schema_(context.schema),
        records_(text.text, text.first_line, context.dialect, context.file),
        operand_(to_number(schema_.label.operand)),
        reads_label_(context.purpose != Purpose::prediction && schema_.label.column != kNoLabel) {
    block_.words.reserve(text.text.size() / 4);
  }

  RawBlock parse(bool starts_with_header) {
    if (starts_with_header) records_.next();
    while (records_.next()) {
      // Spreadsheets leave such rows. They get a prediction, to keep the others in line, but teach nothing.
      if (reads_label_ && std::ranges::all_of(records_.cells(), &std::string_view::empty)) continue;
      const std::size_t start = block_.words.size();
      block_.words.push_back(0);
      if (schema_.format == FileFormat::libfm) {
        parse_libfm();
      } else {
        parse_delimited();
      }
      block_.words[start] = block_.words.size() - start;
      ++block_.rows;
    }
    return std::move(block_);
  }

 private:
  void push_real(double value) { block_.words.push_back(std::bit_cast<std::uint64_t>(value)); }

  [[noreturn]] void refuse(std::size_t column, std::string_view cell, std::string_view cause) const {
    fail("{}: column {}: {} {}", records_.place(), quote(schema_.columns[column].name),
         cell.empty() ? "an empty cell" : quote(cell), cause);
  }

  void refuse_localised(std::size_t column, std::string_view cell) const {
    if (is_localised_number(cell))
      refuse(column, cell, "has a decimal comma or a thousands separator; write numbers like 1234.5");
  }

  bool rule_holds(std::string_view cell) const {
    const Label& label = schema_.label;
    if (!operand_) {
      // "none" is as likely to be the name of an outcome.
      if (cell != label.operand && is_missing(cell) && lowercase(cell) != "none")
        refuse(label.column, cell, kNoLabelCause);
      return (cell == label.operand) == (label.comparison == "==");
    }
    const std::optional<double> number = to_label(cell);
    if (!number) refuse(label.column, cell, "is not a number, which the label's rule needs");
    if (*number == *operand_) return label.comparison.ends_with('=') && label.comparison != "!=";
    return label.comparison == "!=" || label.comparison.starts_with(*number < *operand_ ? '<' : '>');
  }

  double parse_label(std::string_view cell) {
    const Label& label = schema_.label;
    if (cell.empty()) refuse(label.column, cell, kNoLabelCause);
    if (!label.comparison.empty()) return rule_holds(cell) ? 1 : 0;
    const std::optional<double> parsed = to_label(cell);
    if (!parsed) {
      refuse_localised(label.column, cell);
      if (is_missing(cell) || is_infinity(cell)) refuse(label.column, cell, kNoLabelCause);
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
    const double weight = to_number(cell).value_or(-1);
    if (weight < 0 || weight > kLargestValue)
      refuse(column, cell, "is not a weight, a number from 0 to 1e18");
    return weight;
  }

  double parse_time(std::size_t column, std::string_view cell) const {
    if (const auto time = to_time(cell)) return *time;
    refuse(column, cell, "is not a time: a number, or a date such as 2024-05-17 or 2024-05-17 08:30:00");
  }

  double parse_number(std::size_t column, std::string_view cell) const {
    if (const auto number = to_feature_number(cell)) return *number;
    refuse_localised(column, cell);
    const std::string flag = schema_.columns[column].name + "=category";
    refuse(column, cell, "is not a number; if the column holds names, train with --kind " + quote(flag));
  }

  // TSV is often written without quoting. Two stray quotes would then make one row of all between them.
  void refuse_swallowed_lines() const {
    for (const std::string_view cell : records_.cells()) {
      const auto breaks = static_cast<std::size_t>(std::ranges::count(cell, '\n'));
      const auto tabs = static_cast<std::size_t>(std::ranges::count(cell, '\t'));
      if (context_.dialect.delimiter == '\t' && tabs != 0 && tabs == breaks * (context_.binding.cells - 1)) {
        fail(
            "{}: a quoted cell holds what look like {} more rows; if quotes are plain text here, set "
            "read.quotes=false",
            records_.place(), breaks);
      }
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
    if (records_.spans_lines()) refuse_swallowed_lines();
    const std::size_t weight = wanted(schema_.weight_column, context_.purpose != Purpose::prediction);
    const std::size_t time = wanted(schema_.time_column, context_.purpose == Purpose::training);
    push_real(reads_label_ ? parse_label(cell_of(schema_.label.column)) : 0);
    push_real(weight != kAbsent ? parse_weight(weight, cell_of(weight)) : 1);
    push_real(time != kAbsent ? parse_time(time, cell_of(time)) : 0);
    for (std::size_t column = 0; column < schema_.columns.size(); ++column) {
      switch (schema_.columns[column].kind) {
        case ColumnKind::number: push_real(parse_number(column, cell_of(column))); break;
        case ColumnKind::category: block_.words.push_back(key_of(cell_of(column))); break;
        case ColumnKind::list: push_list(cell_of(column), block_.words); break;
        default: break;
      }
    }
    for (const std::size_t cell : binding.kept_cells) block_.kept.emplace_back(cells[cell]);
  }

  // Each cell is a field of its own, so that a factorisation machine sees every pair. The last field
  // takes what is left over.
  void parse_libfm() {
    std::span<const std::string_view> cells = records_.cells();
    const bool has_label = cells.front().find(':') == std::string_view::npos;
    if (!has_label && reads_label_) fail("{}: the line does not start with a label", records_.place());
    push_real(reads_label_ ? parse_label(cells.front()) : 0);
    push_real(1);
    push_real(0);
    block_.kept.insert(block_.kept.end(), context_.binding.kept_cells.size(),
                       std::string(has_label ? cells.front() : ""));
    if (has_label) cells = cells.subspan(1);
    for (std::size_t column = 1; column < schema_.columns.size(); ++column) {
      const std::size_t count =
          column + 1 == schema_.columns.size() ? cells.size() : std::min<std::size_t>(cells.size(), 1);
      if (schema_.columns[column].is_feature()) {
        block_.words.push_back(count);
        for (const std::string_view cell : cells.first(count)) {
          const auto parsed = to_libfm_cell(cell);
          if (!parsed || std::abs(parsed->value) > kLargestValue)
            refuse(column, cell, "is not libFM's id:value");
          block_.words.push_back(key_of(parsed->id));
          push_real(parsed->value);
        }
      }
      cells = cells.subspan(count);
    }
  }

  const ParseContext& context_;
  const Schema& schema_;
  RecordSplitter records_;
  std::optional<double> operand_;
  bool reads_label_;
  RawBlock block_;
};

}  // namespace

RawBlock parse_block(const TextBlock& text, const ParseContext& context, bool starts_with_header) {
  return RowParser(text, context).parse(starts_with_header);
}

}  // namespace holdall::detail
