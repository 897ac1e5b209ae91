#include "holdall/data/schema.h"

namespace holdall {

std::string Schema::label_text() const {
  return columns.at(label.column).name + label.comparison + label.operand;
}

bool Schema::is_bag(const Column& column) const {
  return column.kind == ColumnKind::list ||
         (format != FileFormat::delimited && column.kind == ColumnKind::category);
}

}  // namespace holdall
