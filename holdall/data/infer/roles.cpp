#include "holdall/data/infer/roles.h"

#include <algorithm>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/side_columns.h"
#include "holdall/data/reading/binding.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {
namespace {

class RoleAssigner {
 public:
  RoleAssigner(Schema& schema, const RoleOptions& options, const RoleContext& context)
      : schema_(schema),
        options_(options),
        context_(context),
        names_(names_of(schema)),
        index_(names_),
        chosen_(names_.size()) {}

  std::vector<std::optional<ColumnKind>> assign() {
    const DataOptions& data = options_.data;
    for (const ColumnOptions& its : options_.columns) {
      const std::optional<std::size_t> column = find_if_there(its.name, "to configure");
      if (column && its.kind) chosen_[*column] = its.kind;
      if (column && its.width) schema_.columns[*column].width = *its.width;
      if (column && !its.table.empty()) schema_.columns[*column].table = its.table;
    }
    for (const std::string& name : data.ignore) {
      if (const auto column = find_if_there(name, "to ignore")) chosen_[*column] = ColumnKind::ignored;
    }
    if (options_.earlier != nullptr) return ignore_used(*options_.earlier);
    choose_user_and_item();
    choose_keys();
    choose_label();
    if (!data.weight.empty()) schema_.weight_column = set_aside(data.weight, "for the weight");
    if (!data.time.empty()) schema_.time_column = set_aside(data.time, "for the time");
    schema_.group_column = group_column_of(schema_, data, context_.file);
    if (schema_.is_recommender()) ignore_all_but_ids();
    return std::move(chosen_);
  }

 private:
  std::size_t find(const std::string& name, std::string_view purpose) const {
    const std::optional<std::size_t> found = index_.find_or_count(name);
    return found ? *found : find_column(names_, name, purpose, context_.file);
  }

  std::optional<std::size_t> find_if_there(const std::string& name, std::string_view purpose) const {
    if (const Schema* earlier = options_.earlier) {
      // The user's names and numbers go by that schema, whose columns these rows may lack or have elsewhere.
      if (const auto known = NameIndex(names_of(*earlier)).find_or_count(name))
        return index_.find(earlier->columns[*known].name);
      // It may be on its way, or have come and gone.
      return index_.find_or_count(name);
    }
    if (std::ranges::any_of(options_.sides,
                            [&](const SideInput& side) { return may_be_side_column(side, name); }))
      return index_.find(name);
    return context_.has_all_columns ? find(name, purpose) : index_.find_or_count(name);
  }

  std::vector<std::optional<ColumnKind>> ignore_used(const Schema& earlier) {
    schema_.label.column = kNoLabel;
    for (std::size_t known = 0; known < earlier.columns.size(); ++known) {
      const Column& its = earlier.columns[known];
      const std::optional<std::size_t> column = index_.find(its.name);
      if (!column ||
          (its.kind == ColumnKind::ignored && known != earlier.weight_column && known != earlier.time_column))
        continue;
      chosen_[*column] = ColumnKind::ignored;
    }
    if (std::ranges::count(chosen_, ColumnKind::label) != 0) fail("more than one column is set as the label");
    return std::move(chosen_);
  }

  void choose_ids(std::size_t column, std::string_view role, bool may_be_ignored) {
    if (schema_.format != FileFormat::delimited)
      fail("{} is a libFM or libFFM file, which has no column for {}", context_.file, role);
    const ColumnKind kind = chosen_[column].value_or(ColumnKind::category);
    if (kind != ColumnKind::category && (!may_be_ignored || kind != ColumnKind::ignored))
      fail("column {} is {}, so its kind cannot be {}", quote(names_[column]), role, name_of(kind));
    chosen_[column] = kind;
  }

  void choose_user_and_item() {
    const DataOptions& data = options_.data;
    if (data.user.empty() && data.item.empty()) return;
    if (data.user.empty() || data.item.empty()) fail("a recommender needs both --user and --item");
    const std::size_t user = find(data.user, "for the user");
    const std::size_t item = find(data.item, "for the item");
    if (user == item) fail("column {} cannot be both the user and the item", quote(names_[user]));
    choose_ids(user, "the user", false);
    choose_ids(item, "the item", false);
    schema_.user_column = user;
    schema_.item_column = item;
  }

  void choose_keys() {
    schema_.joins.clear();
    for (const SideInput& side : options_.sides) {
      const std::size_t key = find_key(side, names_, context_.file);
      if (schema_.is_recommender() && key != schema_.user_column && key != schema_.item_column)
        fail("{} is joined by {}, and a recommender takes side files only of its users and its items",
             side.info.name, quote(names_[key]));
      choose_ids(key, "the key of a side file", true);
      schema_.joins.push_back({side.short_name(), key});
    }
  }

  // What a single interaction has beside them is not known when a list is asked for.
  void ignore_all_but_ids() {
    for (std::size_t column = 0; column < chosen_.size(); ++column) {
      const bool is_id = column == schema_.user_column || column == schema_.item_column;
      if (is_id && column == schema_.time_column)
        fail("column {} cannot also be the time", quote(names_[column]));
      if (is_id || column == schema_.label.column) continue;
      if (chosen_[column].value_or(ColumnKind::ignored) != ColumnKind::ignored)
        fail(
            "a recommender cannot use column {} of its log; put what describes users or items in a file for "
            "--join",
            quote(names_[column]));
      chosen_[column] = ColumnKind::ignored;
    }
  }

  // The column is no feature, unless the user gave it a kind.
  std::size_t set_aside(const std::string& name, std::string_view purpose) {
    if (schema_.format != FileFormat::delimited)
      fail("{} is a libFM or libFFM file, which has no column {}", context_.file, purpose);
    const std::size_t column = find(name, purpose);
    if (schema_.is_label(column))
      fail("column {} is the label, so it cannot be used {}", quote(name), purpose);
    if (!chosen_[column]) chosen_[column] = ColumnKind::ignored;
    return column;
  }

  Label parse_label(const std::string& text) const {
    Label label;
    const std::size_t start = text.find_first_of("<>=!");
    if (start == std::string::npos || index_.find(text)) {
      label.column = find(text, "for the label");
      return label;
    }
    const std::size_t end = std::min(text.find_first_not_of("<>=!", start), text.size());
    label.column = find(std::string(trim(std::string_view(text).substr(0, start))), "for the label");
    label.comparison = text.substr(start, end - start) == "=" ? "==" : text.substr(start, end - start);
    label.operand = trim(std::string_view(text).substr(end));
    const bool equality = label.comparison == "==" || label.comparison == "!=";
    const bool order = std::set<std::string>{"<", "<=", ">", ">="}.contains(label.comparison);
    const bool valid = equality ? !label.operand.empty() : order && to_number(label.operand);
    if (!valid)
      fail("the label {} is neither a column nor a rule such as rating>=4 or action==buy", quote(text));
    return label;
  }

  std::size_t obvious_label() const {
    for (const int rank : {2, 1}) {
      std::vector<std::string> found;
      for (std::size_t column = 0; column < names_.size(); ++column) {
        const bool is_unlikely = column < context_.is_unlikely.size() && context_.is_unlikely[column];
        if (!chosen_[column] && !is_unlikely && label_name_rank(names_[column]) == rank)
          found.push_back(names_[column]);
      }
      if (found.size() > 1)
        fail("{}: any of {} could be the label; choose with --label", context_.file, quote_some(found));
      if (found.size() == 1) return find(found.front(), "");
    }
    return !schema_.header && !chosen_[0] && context_.starts_with_labels ? 0 : kNoLabel;
  }

  void choose_label() {
    if (options_.data.label.empty() && !options_.data.more_labels.empty())
      fail("data.more_labels needs data.label, which is the first one");
    const auto marked = std::ranges::find(chosen_, ColumnKind::label);
    if (!options_.data.label.empty()) {
      schema_.label = parse_label(options_.data.label);
    } else {
      const bool guesses = options_.need != LabelNeed::none && !schema_.is_recommender();
      schema_.label.column = marked != chosen_.end() ? marked - chosen_.begin()
                             : guesses               ? obvious_label()
                                                     : kNoLabel;
    }
    const std::size_t column = schema_.label.column;
    if (column == kNoLabel) {
      if (options_.need != LabelNeed::required || schema_.is_recommender()) return;
      fail(
          "{} has no obvious label; choose one of its columns with --label, or to recommend give --user and "
          "--item: {}",
          context_.file, quote_some(names_));
    }
    schema_.more_labels.clear();
    for (const std::string& text : options_.data.more_labels)
      schema_.more_labels.push_back(parse_label(text));
    for (std::size_t index = 0; index < schema_.label_count(); ++index) take_as_label(index);
    for (std::size_t other = 0; other < chosen_.size(); ++other) {
      if (chosen_[other] == ColumnKind::label && !schema_.is_label(other))
        fail("more than one column is set as the label; to predict several, repeat --label");
    }
  }

  void take_as_label(std::size_t index) {
    const std::size_t column = schema_.label_at(index).column;
    if (schema_.format != FileFormat::delimited && column != 0)
      fail("{}: a libFM file's label is its first field", context_.file);
    if (const ColumnKind kind = chosen_[column].value_or(ColumnKind::label); kind != ColumnKind::label)
      fail("column {} is the label, so it cannot also be {}", quote(names_[column]), name_of(kind));
    if (std::ranges::count(schema_.label_texts(), schema_.label_text(index)) > 1)
      fail("the label {} is given twice", quote(schema_.label_text(index)));
    chosen_[column] = ColumnKind::label;
  }

  Schema& schema_;
  const RoleOptions& options_;
  const RoleContext& context_;
  std::vector<std::string> names_;
  NameIndex index_;
  std::vector<std::optional<ColumnKind>> chosen_;
};

}  // namespace

std::optional<std::size_t> group_column_of(const Schema& schema, const DataOptions& data,
                                           const std::string& file) {
  if (data.group.empty()) return {};
  if (schema.format != FileFormat::delimited)
    fail("{} is a libFM or libFFM file, which has no column to group by", file);
  const std::size_t column = find_column(names_of(schema), data.group, "to group by", file);
  check_group_column(schema, column, data.group);
  return column;
}

void check_group_column(const Schema& schema, std::size_t column, const std::string& name) {
  if (schema.is_label(column))
    fail("column {} is the label, so the rows cannot be grouped by it", quote(name));
  if (schema.columns[column].join)
    fail("column {} is in a side file, and the rows are grouped by one of their own", quote(name));
}

void check_can_group(const Schema& schema) {
  if (schema.label.task != Task::classification &&
      std::ranges::count(schema.more_labels, Task::classification, &Label::task) == 0)
    fail("--group gives the AUC within each group, and the model of {} is a regression, which has none",
         quote_some(schema.label_texts()));
}

std::vector<std::optional<ColumnKind>> assign_roles(Schema& schema, const RoleOptions& options,
                                                    const RoleContext& context) {
  return RoleAssigner(schema, options, context).assign();
}

}  // namespace holdall::detail
