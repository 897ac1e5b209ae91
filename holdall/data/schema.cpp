#include "holdall/data/schema.h"

#include <algorithm>

namespace holdall {

bool Schema::is_key(std::size_t column) const {
  return std::ranges::count(joins, column, &Join::key_column) != 0;
}

bool Schema::is_label(std::size_t column) const {
  return column == label.column || std::ranges::count(more_labels, column, &Label::column) != 0;
}

std::string Schema::label_text(std::size_t index) const {
  const Label& its = label_at(index);
  return has_label() ? columns[its.column].name + its.comparison + its.operand : "";
}

std::vector<std::string> Schema::label_texts() const {
  std::vector<std::string> texts;
  for (std::size_t index = 0; has_label() && index < label_count(); ++index)
    texts.push_back(label_text(index));
  return texts;
}

bool Schema::is_bag(const Column& column) const {
  return column.kind == ColumnKind::list ||
         (format != FileFormat::delimited && column.kind == ColumnKind::category);
}

}  // namespace holdall
