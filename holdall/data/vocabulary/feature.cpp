#include "holdall/data/vocabulary/feature.h"

#include "holdall/data/values/dates.h"

namespace holdall::detail {

std::vector<Reading> readings_of(const Column& column, const Schema& schema) {
  using enum FeatureType;
  if (!column.is_feature()) return {};
  const bool is_number = column.kind == ColumnKind::number;
  const bool is_bag = schema.is_bag(column) || column.kind == ColumnKind::vector;
  std::vector<Reading> readings = {{is_number ? number : is_bag ? bag : category, column.table}};
  for (const CalendarPart part : calendar_parts(column.time_format))
    readings.push_back({category, column.table + '[' + std::string(name_of(part)) + ']'});
  if (column.has_both_readings)
    readings.push_back({is_number ? category : number, column.table + (is_number ? "[id]" : "[amount]")});
  return readings;
}

}  // namespace holdall::detail
