#include "holdall/data/infer/side_columns.h"

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/column_survey.h"
#include "holdall/data/source/column_names.h"

namespace holdall::detail {
namespace {

// The side file's columns under the names that they get in the schema.
SourceInfo renamed_for(const Schema& schema, const Join& join, const SideInput& side, std::size_t key) {
  SourceInfo info = side.info;
  const NameIndex taken(names_of(schema));
  for (std::size_t column = 0; column < info.columns.size(); ++column) {
    std::string& name = info.columns[column];
    if (column == key || !taken.find(name)) continue;
    name.insert(0, join.name + '.');
    if (taken.find(name)) fail("two files have a column {}; rename one of them", quote(name));
  }
  return info;
}

InferredInput infer_side(const SourceInfo& info, const SideInput& side, std::size_t key,
                         const StoreOptions& store, const RoleOptions& roles) {
  const NameIndex names(info.columns);
  const auto is_own = [&](const std::string& name) { return names.find(name).value_or(key) != key; };
  DataOptions data{.ignore = {info.columns[key]},
                   .min_count = roles.data.min_count,
                   .counting_bytes = roles.data.counting_bytes,
                   .temp_dir = roles.data.temp_dir};
  std::ranges::copy_if(roles.data.ignore, std::back_inserter(data.ignore), is_own);
  std::vector<ColumnOptions> columns;
  std::ranges::copy_if(roles.columns, std::back_inserter(columns),
                       [&](const ColumnOptions& its) { return is_own(its.name); });
  const RoleOptions own_roles{data, columns, LabelNeed::none};
  const ProgressHandler silent;
  const StoreOptions alone{store.read, store.temp_dir, silent, Ranks()};
  const Inputs inputs = {{.source = source_of_blocks(info, {side.rows})}};
  ColumnSurvey survey(inputs, own_roles, store.read, true);
  InferredInput found{store_input(inputs, alone, survey), survey.schema};
  found.schema.weight_use = WeightUse::importance;
  settle_columns(found, survey, alone, own_roles);
  return found;
}

}  // namespace

std::size_t find_key(const SideInput& side, std::span<const std::string> names, const std::string& file) {
  if (!side.key.empty()) {
    const std::size_t key = find_column(names, side.key, "to join by", file);
    if (!NameIndex(side.info.columns).find(names[key]))
      fail("{} has no column {} to join by{}", side.info.name, quote(names[key]),
           suggestion(names[key], side.info.columns));
    return key;
  }
  const NameIndex own(side.info.columns);
  std::vector<std::string> shared;
  std::ranges::copy_if(names, std::back_inserter(shared),
                       [&](const std::string& name) { return own.find(name).has_value(); });
  if (shared.empty())
    fail("{} has no column in common with {} to join by; it has {}", side.info.name, file,
         quote_some(side.info.columns));
  if (shared.size() > 1)
    fail("{} and {} both have {}; say which is the key, as in --join {}", side.info.name, file,
         quote_some(shared), quote(side.info.name + '=' + shared.front()));
  return std::ranges::find(names, shared.front()) - names.begin();
}

bool may_be_side_column(const SideInput& side, const std::string& name) {
  const NameIndex own(side.info.columns);
  const std::string prefix = side.short_name() + '.';
  return own.find(name) || (name.starts_with(prefix) && own.find(name.substr(prefix.size())));
}

void add_side_columns(InferredInput& result, const StoreOptions& store, const RoleOptions& roles) {
  Schema& schema = result.schema;
  for (std::size_t number = 0; number < roles.sides.size(); ++number) {
    const SideInput& side = roles.sides[number];
    const Join& join = schema.joins[number];
    const std::size_t key =
        NameIndex(side.info.columns).find(schema.columns[join.key_column].name).value_or(0);
    const InferredInput found = infer_side(renamed_for(schema, join, side, key), side, key, store, roles);
    for (const auto& [level, note] : found.notes)
      result.notes.emplace_back(level, side.info.name + ": " + note);
    for (std::size_t column = 0; column < found.schema.columns.size(); ++column) {
      if (column != key) schema.columns.emplace_back(found.schema.columns[column]).join = number;
    }
  }
  for (BoundSource& source : result.input.sources)
    source.binding.columns.resize(schema.columns.size(), kAbsent);
  // A name was let pass if a side file might have it.
  const NameIndex all(names_of(schema));
  std::vector<std::string> named = roles.data.ignore;
  for (const ColumnOptions& its : roles.columns) named.push_back(its.name);
  for (const std::string& name : named) {
    if (!roles.sides.empty() && !all.find_or_count(name))
      find_column(names_of(schema), name, "to configure", result.input.name + " with its side files");
  }
}

}  // namespace holdall::detail
