#include "holdall/data/reading/binding.h"

#include <algorithm>
#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/style.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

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
  Cells names = names_of(schema);
  if (purpose == Purpose::prediction && schema.label.column != kNoLabel && cells + 1 == names.size()) {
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
  const std::vector<Cells> rows = source.sample(kGlanceRows);
  if (source.dialect().format != schema.format) {
    const auto describe = [](FileFormat format) {
      return std::array{"CSV or TSV", "libFM", "libFFM"}.at(static_cast<std::size_t>(format));
    };
    fail("{} is {}, but the training data was {}", file, describe(source.dialect().format),
         describe(schema.format));
  }
  Binding binding{.cells = rows.front().size()};
  if (schema.format != FileFormat::delimited) {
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
  const NameIndex cells(names);
  const Cells trained = names_of(schema);
  const NameIndex columns(trained);
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const std::string& name = schema.columns[column].name;
    const bool needed = is_needed(schema, column, purpose);
    std::optional<std::size_t> cell = cells.find(name);
    // Where the training data had both "id" and "ID", one must not stand for the other.
    if (cell && columns.find(names[*cell]) != column) cell.reset();
    if (needed && !cell) {
      if (purpose != Purpose::evaluation || column != schema.weight_column ||
          schema.columns[column].is_feature()) {
        const std::string hint = suggestion(name, names);
        fail("{} has no column {}, which the training data had{}", file, quote(name),
             named || !hint.empty() ? hint : "; if its first line is no header, set read.header=false");
      }
      log(LogLevel::warning,
          fmt::format("{} has no column {}, so each of its rows has weight 1", file, quote(name)));
    }
    binding.column_cells.push_back(needed ? cell.value_or(kAbsent) : kAbsent);
  }
  for (const std::string& name : keep) {
    binding.kept_cells.push_back(find_column(binding.header ? rows.front() : names, name, "to keep", file));
  }
  // Spreadsheets leave such lines. Where no label tells them from rows, each gets a prediction, as to drop a
  // row would shift all later ones.
  if (purpose == Purpose::prediction) {
    const std::size_t label = schema.label.column == kNoLabel
                                  ? kAbsent
                                  : cells.find(trained[schema.label.column]).value_or(kAbsent);
    const Cells& first = rows[std::min<std::size_t>(binding.header ? 1 : 0, rows.size() - 1)];
    binding.has_empty_rows = source.dialect().is_table || label >= first.size() || first[label].empty();
  }
  binding.style = detect_style(source, schema, binding);
  return binding;
}

}  // namespace holdall::detail
