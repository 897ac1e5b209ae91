#include "holdall/model/warm_start.h"

#include <algorithm>
#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"

namespace holdall::detail {

config::Values inherited_settings(const std::filesystem::path& model_folder) {
  const Model model(read_model(model_folder, {}, Weights::skip));
  Settings settings = model.settings();
  settings.read = model.read_options();
  config::Values values;
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (entry.saved) values.emplace_back(entry.key, entry.value);
  }
  return values;
}

void check_fits_base(const Settings& settings, const BaseModel& base) {
  constexpr auto kFixed = std::to_array<std::string_view>(
      {"data.label", "data.task", "data.weight", "data.time", "data.ignore", "data.bins", "columns",
       "model.kind", "model.dim", "model.hidden", "model.cross_layers", "model.cross_rank", "model.precision",
       "sparse.optimizer"});
  const config::Config<Settings> now(settings);
  const config::Config<Settings> before(base.settings);
  for (const std::string_view key : kFixed) {
    if (now.get(key) == before.get(key) || (key == "sparse.optimizer" && !base.has_optimizer_state) ||
        (key == "data.label" && settings.data.label == base.encoder.schema.label_text()))
      continue;
    fail("{} has {} = {}, so a run that starts from it cannot have {}", display(base.folder), key,
         printable(before.get(key).to_toml()), printable(now.get(key).to_toml()));
  }
}

}  // namespace holdall::detail
