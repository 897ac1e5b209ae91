#include "holdall/data/values/style.h"

#include <fmt/core.h>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {
namespace {

bool is_plain(DecimalMark mark) { return mark == DecimalMark::point; }
bool is_plain(DateOrder) { return false; }

// Which of an enum's two ways of reading the cells allow.
template <class Way>
class Evidence {
 public:
  template <class Read>
  void add(const std::string& cell, const Read& read) {
    const std::optional<double> first = read(cell, Way{0});
    const std::optional<double> second = read(cell, Way{1});
    for_first_ = for_first_ || (first && !second);
    for_second_ = for_second_ || (second && !first);
    if (first && second && first != second && doubtful_cell.empty()) doubtful_cell = cell;
  }

  /// `trained` counts only where the cells leave a doubt, and then with a warning.
  std::optional<Way> verdict(std::optional<Way> given, std::optional<Way> trained, const std::string& file,
                             std::string_view setting) const {
    if (given) return given;
    if (for_first_ != for_second_) return for_first_ ? Way{0} : Way{1};
    if (for_first_ || doubtful_cell.empty() || !trained) return {};
    if (!is_plain(*trained)) {
      log(LogLevel::warning, fmt::format("{}: {} is read as in the training data, with read.{}={}", file,
                                         quote(doubtful_cell), setting, name_of(*trained)));
    }
    return trained;
  }

  std::string doubtful_cell;

 private:
  bool for_first_ = false;
  bool for_second_ = false;
};

}  // namespace

CellStyle detect_style(Source& source, const Schema& schema, const Binding& binding) {
  std::vector<std::size_t> number_cells;
  std::vector<std::size_t> date_cells;
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    const std::size_t cell = binding.column_cells[index];
    if (cell == kAbsent) continue;
    if (column.time_format != TimeFormat::none || index == schema.time_column) date_cells.push_back(cell);
    if (column.kind != ColumnKind::category && column.kind != ColumnKind::list) number_cells.push_back(cell);
  }
  // Spreadsheets write semicolons where the comma is the decimal mark.
  const bool has_semicolons = source.dialect().delimiter == ';';
  // In a file that is sorted by time, the first day past the twelfth may come late.
  const bool looks_far = has_semicolons || !date_cells.empty();
  Evidence<DecimalMark> decimal;
  Evidence<DateOrder> order;
  const std::vector<Cells> rows = source.sample(looks_far ? kSampleRows : kGlanceRows);
  for (const Cells& row : std::span(rows).subspan(binding.header ? 1 : 0)) {
    if (row.size() != binding.cells) continue;
    for (const std::size_t cell : number_cells) {
      if (row[cell].find_first_of(".,") != std::string::npos) decimal.add(row[cell], to_local_number);
    }
    for (const std::size_t cell : date_cells) order.add(row[cell], to_date);
  }
  const ReadOptions& options = source.options();
  std::optional<DecimalMark> trained_decimal = schema.decimal;
  if (source.dialect().is_table) trained_decimal.reset();
  CellStyle style{decimal.verdict(options.decimal, trained_decimal, source.name(), "decimal"),
                  order.verdict(options.date_order, schema.date_order, source.name(), "date_order")};
  style.has_comma_zeros = style.decimal == DecimalMark::comma || (has_semicolons && !style.decimal);
  if (has_semicolons && !style.decimal && decimal.doubtful_cell.find('.') != std::string::npos) {
    log(LogLevel::warning,
        fmt::format("{}: the point in {} is read as a decimal point; if it separates thousands, set "
                    "read.decimal=comma",
                    source.name(), quote(decimal.doubtful_cell)));
  }
  return style;
}

}  // namespace holdall::detail
