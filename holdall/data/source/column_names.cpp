#include "holdall/data/source/column_names.h"

#include <cmath>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {

std::vector<std::string> names_of(const Schema& schema) {
  std::vector<std::string> names;
  names.reserve(schema.columns.size());
  for (const Column& column : schema.columns) names.push_back(column.name);
  return names;
}

std::string plain_name(std::string_view name) {
  std::string lower = lowercase(is_ascii(name) ? name : composed(name));
  for (const std::string_view type : {":token", ":token_seq", ":float"}) {
    if (lower.ends_with(type)) return lower.substr(0, lower.size() - type.size());
  }
  return lower;
}

NameIndex::NameIndex(std::span<const std::string> names) : size_(names.size()) {
  for (std::size_t position = 0; position < names.size(); ++position) {
    exact_.emplace(names[position], position);
    if (const auto [entry, is_new] = plain_.emplace(plain_name(names[position]), position); !is_new)
      entry->second.reset();
  }
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const auto found = plain_.find(plain_name(name));
  return found == plain_.end() ? std::nullopt : found->second;
}

std::vector<std::string> numbered_names(std::string_view prefix, std::size_t count) {
  std::vector<std::string> names;
  for (std::size_t number = 1; number <= count; ++number)
    names.push_back(fmt::format("{}{}", prefix, number));
  return names;
}

std::vector<std::string> criteo_names() {
  std::vector<std::string> names = {"label"};
  for (const auto& some : {numbered_names("I", kCriteoNumbers), numbered_names("C", kCriteoCategories)})
    names.insert(names.end(), some.begin(), some.end());
  return names;
}

std::vector<std::string> header_names(std::vector<std::string> cells, const std::string& file) {
  std::map<std::string, std::size_t> seen;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    if (cells[column].empty()) cells[column] = "c" + std::to_string(column + 1);
    const auto [first, is_new] = seen.emplace(cells[column], column);
    if (!is_new) {
      fail("{}: columns {} and {} of the header are both named {}", file, first->second + 1, column + 1,
           quote(cells[column]));
    }
  }
  return cells;
}

std::optional<std::size_t> NameIndex::find_or_count(const std::string& name) const {
  if (const auto found = find(name)) return found;
  const double number = to_number(name).value_or(0);
  if (number < 1 || number > static_cast<double>(size_) || number != std::floor(number)) return {};
  return static_cast<std::size_t>(number) - 1;
}

std::size_t find_column(std::span<const std::string> names, const std::string& name, std::string_view purpose,
                        const std::string& file) {
  if (const auto found = NameIndex(names).find_or_count(name)) return *found;
  const std::string hint = suggestion(name, names);
  fail("{} has no column {} {}{}", file, quote(name), purpose,
       hint.empty() ? "; it has " + quote_some(names) : hint);
}

bool names_columns(std::span<const std::string> row, const Schema& schema) {
  const NameIndex cells(row);
  std::size_t names = 0;
  std::size_t words = 0;
  bool has_all_features = true;
  for (const Column& column : schema.columns) {
    const bool is_named = cells.find(column.name).has_value();
    has_all_features = has_all_features && (is_named || !column.is_feature());
    if (!is_named) continue;
    ++names;
    words += to_number(column.name) ? 0 : 1;
  }
  return names == row.size() || words * 2 > row.size() || (has_all_features && words != 0);
}

int label_name_rank(std::string_view name) {
  const std::string lower = plain_name(name);
  if (lower == "label" || lower == "click" || lower == "target") return 2;
  return lower == "clicked" || lower == "is_click" || lower == "y" || lower == "rating" ? 1 : 0;
}

}  // namespace holdall::detail
