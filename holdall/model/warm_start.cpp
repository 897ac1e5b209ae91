#include "holdall/model/warm_start.h"

#include <algorithm>
#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/data/source/column_names.h"
#include "holdall/model/defaults.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {
namespace {

template <class T>
std::string toml_of(const T& value) {
  return printable(config::Codec<T>::encode(value).to_toml());
}

[[noreturn]] void fail_fixed(const StoredModel& start, std::string_view key, const std::string& before,
                             const std::string& now) {
  fail("{} has {} = {}, so a run that starts from it cannot have {}", display(start.folder()), key, before,
       now);
}

// What the user says may be about new columns, and about those that the starting model left out.
void unite_columns(const StoredModel& start, const Settings& before, Settings& settings) {
  const Schema& schema = start.manifest().schema;
  const NameIndex names(names_of(schema));
  const auto is_used = [&](const std::string& name) {
    const std::optional<std::size_t> column = names.find_or_count(name);
    return column ? schema.columns[*column].kind != ColumnKind::ignored
                  : schema.format != FileFormat::delimited;
  };
  std::vector<std::string> ignore = before.data.ignore;
  for (const std::string& name : settings.data.ignore) {
    if (std::ranges::count(ignore, name) != 0) continue;
    if (is_used(name))
      fail_fixed(start, "data.ignore", toml_of(before.data.ignore), toml_of(settings.data.ignore));
    ignore.push_back(name);
  }
  std::vector<ColumnOptions> columns = before.columns;
  for (const ColumnOptions& column : settings.columns) {
    const auto is_same = [&](const ColumnOptions& its) {
      return toml_of(std::vector{its}) == toml_of(std::vector{column});
    };
    if (std::ranges::any_of(columns, is_same)) continue;
    if (is_used(column.name))
      fail_fixed(start, "columns", toml_of(before.columns), toml_of(settings.columns));
    if (std::ranges::count(before.columns, column.name, &ColumnOptions::name) != 0)
      std::erase_if(columns, [&](const ColumnOptions& its) { return its.name == column.name; });
    if (column.kind) std::erase(ignore, column.name);
    columns.push_back(column);
  }
  settings.data.ignore = std::move(ignore);
  settings.columns = std::move(columns);
}

}  // namespace

bool is_in_place(const TrainFiles& files) {
  if (!files.out || !files.init_from) return false;
  std::error_code ignored;
  const auto whole = [&](const std::filesystem::path& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored) / "";
  };
  return std::filesystem::equivalent(*files.out, *files.init_from, ignored) ||
         whole(*files.out) == whole(*files.init_from);
}

std::optional<StoredModel> open_starting_model(const TrainFiles& files) {
  if (!files.init_from || (is_in_place(files) && !is_model_folder(*files.init_from))) return {};
  StoredModel start(*files.init_from);
  if (start.manifest().is_export())
    fail("{} is an export, which cannot be trained; start from the model that it came from",
         display(start.folder()));
  return start;
}

config::Values inherited_settings(const TrainFiles& files, const DataOptions& given) {
  const std::optional<StoredModel> start = open_starting_model(files);
  if (!start && given.user.empty() && given.item.empty()) return {};
  Settings settings = start ? stored_settings(*start) : recommender_settings(given.user, given.item);
  settings.read = read_options_after_training(settings.read);
  config::Values values;
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (entry.saved) values.emplace_back(entry.key, entry.value);
  }
  return values;
}

Settings fitted_to(const StoredModel& start, Settings settings) {
  constexpr auto kFixed = std::to_array<std::string_view>(
      {"data.label", "data.task", "data.weight", "data.time", "data.bins", "model.kind", "model.dim",
       "model.hidden", "model.cross_layers", "model.cross_rank", "model.precision", "sparse.optimizer",
       "data.more_labels", "model.experts", "data.user", "data.item", "model.blocks", "model.heads",
       "model.max_history"});
  const config::Config<Settings> before(stored_settings(start));
  if (const ModelOptions own = before.values().model; is_recommender(own.kind)) {
    if (settings.model.kind == ModelKind::automatic) settings.model.kind = own.kind;
    if (settings.model.dim == 0) settings.model.dim = own.dim;
  }
  const config::Config<Settings> now(settings);
  for (const std::string_view key : kFixed) {
    if (now.get(key) == before.get(key) || (key == "sparse.optimizer" && !start.manifest().optimizer) ||
        (key == "data.label" && settings.data.label == start.manifest().schema.label_text()))
      continue;
    fail_fixed(start, key, printable(before.get(key).to_toml()), printable(now.get(key).to_toml()));
  }
  unite_columns(start, before.values(), settings);
  return settings;
}

}  // namespace holdall::detail
