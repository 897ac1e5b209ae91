#include "holdall/data/binding.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/cells.h"
#include "holdall/data/infer_schema.h"

namespace holdall::detail {
namespace {

// How many cells of `row` are names of the schema's columns.
std::size_t known_names(const Cells& row, const Schema& schema) {
  const std::unordered_set<std::string> cells(row.begin(), row.end());
  return std::ranges::count_if(schema.columns, [&](const Column& column) {
    return cells.contains(column.name) && !to_number(column.name);
  });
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

// Whether the row has numbers wherever the schema wants them.
bool fits_kinds(const Cells& row, const Cells& names, const Schema& schema) {
  std::size_t cell = 0;
  for (const Column& column : schema.columns) {
    if (cell == names.size() || names[cell] != column.name) continue;
    const bool numeric = column.kind == ColumnKind::number ||
                         (column.kind == ColumnKind::label && schema.label.comparison.empty());
    if (numeric && !to_label(row[cell]) && !is_missing(row[cell])) return false;
    ++cell;
  }
  return true;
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

  const std::size_t known = known_names(rows.front(), schema);
  const bool could_be_data =
      !schema.header && known == 0 &&
      fits_kinds(rows.front(), names_by_position(schema, binding.cells, purpose, file), schema);
  binding.header = source.options().header.value_or(known * 2 > binding.cells ||
                                                    (!could_be_data && looks_like_header(rows)));
  const bool by_name = binding.header && (schema.header || known * 2 > binding.cells);
  const Cells names =
      by_name ? header_names(rows.front(), file) : names_by_position(schema, binding.cells, purpose, file);
  std::unordered_map<std::string_view, std::size_t> cells;
  for (std::size_t cell = 0; cell < names.size(); ++cell) cells[names[cell]] = cell;
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const std::string& name = schema.columns[column].name;
    const bool needed = is_needed(schema, column, purpose);
    if (needed && !cells.contains(name)) {
      fail("{} has no column {}, which the training data had{}", file, quote(name), suggestion(name, names));
    }
    binding.column_cells.push_back(needed ? cells[name] : kAbsent);
  }
  for (const std::string& name : keep) {
    binding.kept_cells.push_back(find_column(binding.header ? rows.front() : names, name, "to keep", file));
  }
  return binding;
}

}  // namespace holdall::detail
