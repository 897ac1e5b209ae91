#include "holdall/data/schema.h"

#include <algorithm>

namespace holdall {

bool Schema::is_key(std::size_t column) const {
  return std::ranges::count(joins, column, &Join::key_column) != 0;
}

std::string Schema::label_text() const {
  return has_label() ? columns[label.column].name + label.comparison + label.operand : "";
}

bool Schema::is_bag(const Column& column) const {
  return column.kind == ColumnKind::list ||
         (format != FileFormat::delimited && column.kind == ColumnKind::category);
}

}  // namespace holdall
