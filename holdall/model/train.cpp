#include "holdall/model/train.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/config/config.h"
#include "holdall/data/training/prepare.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/evaluation.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/stored_model.h"
#include "holdall/model/training/epochs.h"
#include "holdall/model/training/group_coordinator.h"
#include "holdall/model/training/monitors.h"
#include "holdall/model/training/stopwatch.h"
#include "holdall/model/warm_start.h"

namespace holdall {
namespace {

using detail::format_count;
using detail::ModelState;
using detail::Stopwatch;

void log_data(const detail::TrainingData& data, const Settings& settings, bool has_valid_files) {
  const Schema& schema = data.encoder.schema;
  std::string kinds;
  for (const ColumnKind kind : {ColumnKind::number, ColumnKind::category, ColumnKind::list,
                                ColumnKind::vector, ColumnKind::ignored}) {
    // Names, so that a wrong guess shows.
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if (column.kind == kind) names.push_back(column.name);
    }
    if (!names.empty()) kinds += fmt::format("\n  {}: {}", name_of(kind), detail::quote_some(names, 6));
  }
  std::vector<std::string> both;
  for (const Column& column : schema.columns) {
    if (column.has_both_readings) both.push_back(column.name);
  }
  if (!both.empty()) kinds += "\n  read both as ids and as amounts: " + detail::quote_some(both, 6);
  log(LogLevel::info,
      fmt::format("{} of {} on {} rows{}", name_of(schema.label.task.value_or(Task{})),
                  detail::quote(schema.label_text()), format_count(data.train.size()), kinds));
  for (const auto& [level, note] : data.notes) log(level, note);
  if (has_valid_files) {
    if (schema.time_column)
      log(LogLevel::warning,
          "with validation files no rows are held back, so the time column is only left out");
    if (settings.data.holdout != DataOptions{}.holdout)
      log(LogLevel::warning, "data.holdout has no effect with validation files");
  } else if (data.valid.size() == 0) {
    log(LogLevel::info, "no rows are held back, so there is no early stopping");
  } else {
    log(LogLevel::info,
        fmt::format("held back {} rows for validation: {}", format_count(data.valid.size()),
                    schema.time_column
                        ? "the latest by " + detail::quote(schema.columns[*schema.time_column].name)
                        : "a random share"));
  }
}

detail::OutputScale output_scale(const detail::TrainingData& data) {
  const detail::LabelMoments& labels = data.labels;
  if (data.encoder.schema.label.task == Task::regression) return {labels.mean, labels.deviation};
  return {std::log(labels.mean / (1 - labels.mean)), 1};
}

// Each rank would follow its own, and the model would be none of theirs.
void check_same_settings(const distributed::ProcessGroup& group, const Settings& settings) {
  if (group.size() == 1) return;
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (entry.key.starts_with("monitor.") || entry.key == "data.temp_dir" || entry.key == "device") continue;
    const auto values = detail::gather_texts(group, "compare_settings()", entry.value.to_toml());
    const auto other =
        std::ranges::find_if(values, [&](const std::string& value) { return value != values.front(); });
    if (other == values.end()) continue;
    detail::fail(
        "{} is {} on rank {} and {} on rank {}; to train separate models, set distributed.backend=local",
        entry.key, values.front(), group.ranks().front(), *other, group.ranks()[other - values.begin()]);
  }
}

void log_placements(const ModelState& model) {
  std::vector<std::string> counts;
  for (const ShardingKind kind :
       {ShardingKind::table, ShardingKind::row, ShardingKind::column, ShardingKind::replicated}) {
    const auto count = std::ranges::count(model.placements, kind, &Placement::kind);
    if (count != 0)
      counts.push_back(
          fmt::format("{} {}{}", count, name_of(kind), kind == ShardingKind::replicated ? "" : "-wise"));
  }
  log(LogLevel::info, fmt::format("{} ranks on {}; tables: {}; this rank holds {} of them",
                                  model.group.size(), model.group.backend(), detail::join(counts),
                                  detail::format_bytes(model.tables.memory_bytes())));
}

std::optional<detail::BaseModel> open_base(const distributed::ProcessGroup& group, const TrainFiles& files,
                                           const Settings& settings) {
  std::optional<detail::BaseModel> base;
  detail::on_all_or_none(group, "open_base_model()", [&] {
    if (files.init_from) check_fits_base(settings, base.emplace(detail::read_base_model(*files.init_from)));
  });
  detail::agree(group,
                base ? "start_from(the model with the checksum " + base->identity + ')' : "start_anew()");
  return base;
}

void log_growth(const ModelState& model, const detail::BaseModel& base) {
  std::int64_t added = 0;
  std::int64_t evicted = 0;
  for (std::size_t table = 0; table < base.rows.size(); ++table) {
    added += model.tables.tables()[table].rows - base.rows[table];
    evicted += std::ssize(model.encoder.tables[table].reused_rows);
  }
  log(LogLevel::info,
      fmt::format(
          "starting from {}{}, with {} new values{}", detail::display(base.folder),
          base.has_optimizer_state ? "" : ", which has no optimizer state", format_count(added + evicted),
          evicted == 0 ? "" : fmt::format(", for which {} old ones are evicted", format_count(evicted))));
}

Model train_in_group(const distributed::ProcessGroup& group, const TrainFiles& files,
                     const detail::TrainingInputs& inputs, const Settings& settings,
                     const TrainHandlers& handlers) {
  detail::check_settings(settings);
  check_same_settings(group, settings);
  if (group.backend() == "nccl" && group.rank() == 0)
    log(LogLevel::warning, "the trainer's messages lie on the host, so they go through Gloo and not NCCL");
  if (group.size() == 1 && settings.sharding != ShardingOptions{})
    log(LogLevel::warning,
        "the sharding settings have no effect on one process; start several with `holdall launch`, and in "
        "Python call holdall.distributed.init_process_group");
  if (group.size() > 1 && !settings.sharding.params.empty()) detail::read_params(settings.sharding.params);
  detail::GroupCrew crew(group, files, settings);
  const std::shared_ptr<ModelState> model = detail::run_training(crew, files, inputs, settings, handlers);
  if (files.out) detail::write_model(*model, *files.out, detail::Writer::run_under_way);
  return Model(model);
}

}  // namespace

std::shared_ptr<ModelState> detail::run_training(Crew& crew, const TrainFiles& files,
                                                 const TrainingInputs& inputs, const Settings& settings,
                                                 const TrainHandlers& handlers) {
  ModelSetup setup = crew.setup();
  const distributed::ProcessGroup& group = setup.group;
  const MonitorOptions own_monitors = monitors_of_rank(settings.monitor, crew.rank());
  // Before the reading, so that a bad path shows at once.
  const Monitors configured(own_monitors);
  std::vector<std::shared_ptr<Observer>> monitors = handlers.monitors;
  for (const auto& some : {configured.stats, configured.capturing})
    monitors.insert(monitors.end(), some.begin(), some.end());
  Stopwatch watch;
  std::optional<BaseModel> base = open_base(group, files, settings);
  const PrepareOptions options{settings.read,
                               settings.data,
                               settings.columns,
                               static_cast<std::uint64_t>(settings.train.seed),
                               handlers.progress,
                               Ranks(group),
                               base ? &base->encoder : nullptr,
                               base ? &base->side_files : nullptr,
                               crew.resumed_reading()};
  TrainingData data = prepare_training(inputs, options);
  const double reading = watch.lap();
  if (crew.leads()) log_data(data, settings, !inputs.valid.empty());

  setup.random_start = true;
  setup.rows = data.train.size();
  setup.optimizer = optimizer_for(settings, batch_size_for(settings.train, data.train.size()),
                                  data.encoder.features.size());
  const OutputScale output = base ? base->output : output_scale(data);
  auto model = std::make_shared<ModelState>(settings, std::move(data.encoder), output, setup);
  model->side_files = std::move(data.side_files);
  if (base) {
    on_all_or_none(group, "read_base_model()", [&] { fill_from_base(*model, *base); });
    if (crew.leads()) log_growth(*model, *base);
  }
  if (const Device device = setup.make_tables ? Device() : device_for_tables(settings.device);
      device.type != "cpu")
    log(LogLevel::info, fmt::format("the tables are on {} ({})", to_string(device), describe_device(device)));
  if (group.size() > 1 && group.rank() == 0) log_placements(*model);
  TrainProfile& profile = model->report.profile;
  profile = {.time = {.reading = reading}, .threads = get_num_threads(), .ranks = group.size()};
  for (const auto& monitor : monitors) model->tables.add_observer(monitor);
  run_epochs(*model, crew, data, handlers, base ? base->prior : std::nullopt);
  for (const auto& monitor : monitors) model->tables.remove_observer(*monitor);
  warn_of_idle_monitors(own_monitors, profile.time.steps);
  if (data.test.size() != 0) {
    Evaluation evaluation = evaluate(*model, data.test);
    model->report.test = evaluation.metrics;
    profile.held_out = std::move(evaluation.profile);
  }
  return model;
}

detail::TrainingInputs detail::inputs_of(const TrainFiles& files) {
  return {inputs_of(files.train), inputs_of(files.valid), inputs_of(files.test)};
}

Model detail::train_on_inputs(const distributed::ProcessGroup& group, const TrainFiles& files,
                              const TrainingInputs& inputs, const Settings& settings,
                              const TrainHandlers& handlers) {
  return or_abort(
      group, [&] { return train_in_group(duplicate(group, "trainer"), files, inputs, settings, handlers); });
}

Model train(const TrainFiles& files, const Settings& settings, const TrainHandlers& handlers) {
  return train_in_group({}, files, detail::inputs_of(files), settings, handlers);
}

Model train_on(const distributed::ProcessGroup& group, const TrainFiles& files, const Settings& settings,
               const TrainHandlers& handlers) {
  return detail::train_on_inputs(group, files, detail::inputs_of(files), settings, handlers);
}

}  // namespace holdall
