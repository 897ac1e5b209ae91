#include "holdall/data/infer/tables.h"

#include <algorithm>
#include <map>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/vocabulary/feature.h"

namespace holdall::detail {

void assign_tables(Schema& schema, const std::string& file) {
  std::map<std::string, std::vector<Column*>> tables;
  for (Column& column : schema.columns) {
    if (!column.is_feature()) {
      if (column.width != 0 || !column.table.empty())
        fail("column {} is {}, so it has no width and no table", quote(column.name), name_of(column.kind));
      continue;
    }
    // An id in a libFM file means the same wherever it stands in a line.
    if (column.table.empty())
      column.table = schema.format != FileFormat::delimited && column.kind != ColumnKind::number
                         ? "features"
                         : column.name;
    tables[column.table].push_back(&column);
  }
  if (tables.empty()) fail("{} has no column left to learn from", file);
  for (const auto& [table, columns] : tables) {
    const int width = std::ranges::max(columns, {}, &Column::width)->width;
    for (Column* column : columns) {
      // The columns of a shared table hold one kind of id, whatever else their numbers may be.
      if (columns.size() > 1 && std::exchange(column->has_both_readings, false))
        column->kind = ColumnKind::category;
      if (columns.size() > 1 && (column->kind == ColumnKind::number || column->kind == ColumnKind::vector)) {
        fail("column {} holds numbers, so it cannot share table {}; set its kind to category",
             quote(column->name), quote(table));
      }
      if (column->width != 0 && column->width != width)
        fail("the columns of table {} have different widths, {} and {}", quote(table), column->width, width);
      column->width = width;
      for (const Reading& reading : readings_of(*column, schema)) {
        if (reading.table != table && tables.contains(reading.table))
          fail("the table {} is needed for column {}; give the other column another one",
               quote(reading.table), quote(column->name));
      }
    }
  }
}

}  // namespace holdall::detail
