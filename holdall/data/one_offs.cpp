#include "holdall/data/one_offs.h"

#include <fmt/core.h>

#include <algorithm>

#include "holdall/base/text.h"
#include "holdall/data/source/column_names.h"

namespace holdall::detail {

std::string ignore_one_offs(Schema& schema, std::span<const Recurrence> by_column,
                            std::span<const ColumnOptions> overrides) {
  constexpr std::int64_t kFewestRows = 100;
  const auto has_rows = [](const Recurrence& its) { return its.uses >= kFewestRows; };
  if (schema.format != FileFormat::delimited || std::ranges::none_of(by_column, has_rows)) return "";
  std::vector<std::string> names = names_of(schema);
  std::vector<bool> is_configured(names.size());
  for (const ColumnOptions& options : overrides)
    is_configured[find_column(names, options.name, "", "")] = true;
  std::vector<Column*> one_offs;
  for (std::size_t index = 0; index < names.size(); ++index) {
    Column& column = schema.columns[index];
    const auto [uses, recurring_uses] = by_column[index];
    if (column.kind == ColumnKind::category && !is_configured[index] && uses >= kFewestRows &&
        recurring_uses * 500 <= uses && std::ranges::count(schema.columns, column.table, &Column::table) == 1)
      one_offs.push_back(&column);
  }
  if (one_offs.empty() || std::ranges::count_if(schema.columns, &Column::is_feature) == std::ssize(one_offs))
    return "";
  names.clear();
  for (Column* column : one_offs) {
    names.push_back(column->name);
    *column = {.name = column->name, .kind = ColumnKind::ignored};
  }
  return fmt::format("ignoring {}, whose values hardly ever occur twice; --kind COLUMN=category keeps one",
                     quote_some(names));
}

}  // namespace holdall::detail
