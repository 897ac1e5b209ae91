#include "holdall/model/train.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/config/config.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/stop_signals.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/training/group_coordinator.h"
#include "holdall/model/training_run.h"

namespace holdall {
namespace {

// Each rank would follow its own, and the model would be none of theirs.
void check_same_settings(const distributed::ProcessGroup& group, const Settings& settings) {
  if (group.size() == 1) return;
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (entry.key.starts_with("monitor.") || entry.key == "data.temp_dir" || entry.key == "device") continue;
    const auto values = detail::all_gather_texts(group, "compare_settings()", entry.value.to_toml());
    const auto other =
        std::ranges::find_if(values, [&](const std::string& value) { return value != values.front(); });
    if (other == values.end()) continue;
    detail::fail(
        "{} is {} on rank {} and {} on rank {}; to train separate models, set distributed.backend=local",
        entry.key, values.front(), group.ranks().front(), *other, group.ranks()[other - values.begin()]);
  }
}

// `conclude(group, outcome)` runs while the folder is still locked.
template <class Conclude>
auto train_in_group(const distributed::ProcessGroup& given, const detail::RunRequest& request,
                    const Conclude& conclude) {
  std::optional<detail::StopSignals> signals;
  if (request.files.out) signals.emplace();
  return detail::or_abort(given, [&] {
    const distributed::ProcessGroup group = detail::duplicate(given, "trainer");
    const Settings& settings = request.settings;
    detail::check_settings(settings);
    check_same_settings(group, settings);
    detail::check_needs_folder(request);
    if (group.backend() == "nccl" && group.rank() == 0)
      log(LogLevel::warning, "the trainer's messages lie on the host, so they go through Gloo and not NCCL");
    if (group.size() == 1 && settings.sharding != ShardingOptions{})
      log(LogLevel::warning,
          "the sharding settings have no effect on one process; start several with `holdall launch`, and in "
          "Python call holdall.distributed.init_process_group");
    if (group.size() > 1 && !settings.sharding.params.empty()) detail::read_params(settings.sharding.params);
    detail::GroupCoordinator coordinator(group);
    return conclude(group, detail::run_training(coordinator, request));
  });
}

}  // namespace

TrainReport detail::train_for_report(const distributed::ProcessGroup& group, const RunRequest& request) {
  return train_in_group(group, request,
                        [](const auto&, RunOutcome outcome) { return std::move(outcome.report); });
}

Model detail::train_for_model(const distributed::ProcessGroup& group, const RunRequest& request) {
  return train_in_group(group, request, [&](const distributed::ProcessGroup& ranks, RunOutcome outcome) {
    if (outcome.trained && !outcome.keeps_start) return Model(outcome.trained);
    outcome.trained.reset();
    const Settings& settings = request.settings;
    const auto model = read_model(request.files.out.value_or(request.files.init_from.value_or("")),
                                  {ranks, settings.sharding, true, settings.data.temp_dir, settings.device});
    model->report = std::move(outcome.report);
    return Model(model);
  });
}

Model train(const TrainFiles& files, const Settings& settings, const TrainHandlers& handlers) {
  return train_on({}, files, settings, handlers);
}

Model train_on(const distributed::ProcessGroup& group, const TrainFiles& files, const Settings& settings,
               const TrainHandlers& handlers) {
  return detail::train_for_model(group, {files, detail::inputs_of(files), settings, handlers});
}

}  // namespace holdall
