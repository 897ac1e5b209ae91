#include "holdall/data/text/table_start.h"

#include <algorithm>

#include "holdall/base/error.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/text/sniff.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kMostTitleLines = 20;
constexpr std::size_t kRowsToCompare = 200;

// Up to a line that cannot be split.
std::vector<Cells> first_rows(std::string_view text, const Dialect& dialect) {
  std::vector<Cells> rows;
  RecordSplitter records(text, 1, dialect, "");
  try {
    while (rows.size() < kRowsToCompare && records.next())
      rows.emplace_back(records.cells().begin(), records.cells().end());
  } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch): reading reports it
  }
  return rows;
}

std::size_t filled_cells(const Cells& row) { return row.size() - std::ranges::count(row, ""); }

// Whether the first row is mostly filled, and as wide as most of the others.
bool starts_table(std::span<const Cells> rows) {
  if (rows.empty()) return false;
  const std::size_t width = rows.front().size();
  const std::size_t as_wide = std::ranges::count(rows, width, &Cells::size);
  return width > 1 && filled_cells(rows.front()) * 2 > width && as_wide * 10 > rows.size() * 8;
}

}  // namespace

std::string_view after_line(std::string_view text) {
  const std::size_t end = text.find('\n');
  return text.substr(end == std::string_view::npos ? text.size() : end + 1);
}

std::size_t count_title_lines(std::string_view text, const ReadOptions& options, const Schema* known) {
  if (options.header == false) return 0;
  std::string_view rest = text;
  for (std::size_t lines = 0; lines <= kMostTitleLines && !rest.empty(); ++lines, rest = after_line(rest)) {
    const Dialect dialect = sniff_dialect(rest, options);
    if (dialect.format != FileFormat::delimited) return 0;
    const std::vector<Cells> rows = first_rows(rest, dialect);
    if (!starts_table(rows)) continue;
    // A row of rare ids has the weak signs too.
    const bool is_header =
        known != nullptr ? names_columns(rows.front(), *known) : header_signs(rows) == HeaderSigns::strong;
    return is_header ? lines : 0;
  }
  return 0;
}

}  // namespace holdall::detail
