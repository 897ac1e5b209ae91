#include "holdall/data/binding.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/cells.h"
#include "holdall/data/infer_schema.h"

namespace holdall::detail {
namespace {

// Whether most cells of `row` name the schema's columns. Numbers count only if every cell is such a name.
bool names_columns(const Cells& row, const Schema& schema) {
  const std::unordered_set<std::string> cells(row.begin(), row.end());
  std::size_t names = 0;
  std::size_t words = 0;
  for (const Column& column : schema.columns) {
    names += cells.count(column.name);
    words += to_number(column.name) ? 0 : cells.count(column.name);
  }
  return names == row.size() || words * 2 > row.size();
}

// For a first line that does not name the columns. A wrong guess would add or drop a row, so in doubt it
// asks.
bool has_foreign_header(std::span<const Cells> rows, const Schema& schema, const std::string& file) {
  const HeaderSigns signs = header_signs(rows);
  if (schema.header) return signs != HeaderSigns::none;
  if (signs != HeaderSigns::strong) return false;
  fail(
      "{}: the first line may be a header, though the training data had none; set read.header to true or "
      "false",
      file);
}

// The names that a file's cells have when they are in the training files' order.
Cells names_by_position(const Schema& schema, std::size_t cells, Purpose purpose, const std::string& file) {
  Cells names;
  for (const Column& column : schema.columns) names.push_back(column.name);
  if (purpose == Purpose::prediction && cells + 1 == names.size()) {
    names.erase(names.begin() + static_cast<std::ptrdiff_t>(schema.label.column));
  }
  if (cells != names.size()) {
    fail("{} has {} columns and no header that names them, but the training data had {}", file, cells,
         names.size());
  }
  return names;
}

bool is_needed(const Schema& schema, std::size_t column, Purpose purpose) {
  if (schema.columns[column].is_feature()) return true;
  if (purpose == Purpose::prediction) return false;
  return column == schema.label.column || column == schema.weight_column ||
         (purpose == Purpose::training && column == schema.time_column);
}

}  // namespace

Binding bind_columns(Source& source, const Schema& schema, Purpose purpose,
                     std::span<const std::string> keep) {
  const std::string& file = source.name();
  const std::vector<Cells> rows = source.sample(1001);
  if (source.dialect().format != schema.format) {
    const auto describe = [](FileFormat format) {
      return format == FileFormat::libfm ? "libFM" : "CSV or TSV";
    };
    fail("{} is {}, but the training data was {}", file, describe(source.dialect().format),
         describe(schema.format));
  }
  Binding binding{.cells = rows.front().size()};
  if (schema.format == FileFormat::libfm) {
    for (const std::string& name : keep)
      binding.kept_cells.push_back(find_column(Cells{"label"}, name, "to keep", file));
    return binding;
  }

  const bool named = names_columns(rows.front(), schema);
  const std::optional<bool> header = source.options().header;
  binding.header = header ? *header : named || has_foreign_header(rows, schema, file);
  const bool by_name = binding.header && (schema.header || named);
  const Cells names =
      by_name ? header_names(rows.front(), file) : names_by_position(schema, binding.cells, purpose, file);
  std::unordered_map<std::string_view, std::size_t> cells;
  for (std::size_t cell = 0; cell < names.size(); ++cell) cells[names[cell]] = cell;
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const std::string& name = schema.columns[column].name;
    bool needed = is_needed(schema, column, purpose);
    if (needed && !cells.contains(name)) {
      if (purpose != Purpose::evaluation || column != schema.weight_column ||
          schema.columns[column].is_feature()) {
        const std::string hint = suggestion(name, names);
        fail("{} has no column {}, which the training data had{}", file, quote(name),
             named || !hint.empty() ? hint : "; if its first line is no header, set read.header=false");
      }
      log(LogLevel::warning,
          fmt::format("{} has no column {}, so each of its rows has weight 1", file, quote(name)));
      needed = false;
    }
    binding.column_cells.push_back(needed ? cells[name] : kAbsent);
  }
  for (const std::string& name : keep) {
    binding.kept_cells.push_back(find_column(binding.header ? rows.front() : names, name, "to keep", file));
  }
  return binding;
}

}  // namespace holdall::detail
