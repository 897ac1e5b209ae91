#include "holdall/model/train.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/data/batch_prefetcher.h"
#include "holdall/data/prepare.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/model/defaults.h"
#include "holdall/model/evaluation.h"
#include "holdall/model/model_tables.h"
#include "holdall/model/monitors.h"
#include "holdall/model/snapshot.h"
#include "holdall/model/stopwatch.h"
#include "holdall/model/trainer.h"

namespace holdall {
namespace {

using detail::format_count;
using detail::ModelState;
using detail::Stopwatch;

// No one strength suits all data: a strong prior is best for noisy clicks, and wipes out interactions that
// a small file only just shows. So it starts weak, and grows each time the model overfits.
constexpr float kFirstPrior = 4;
constexpr float kPriorGrowth = 4;
constexpr float kLargestPrior = 256;
// A smaller share of the validation loss is not worth more epochs.
constexpr double kRealGain = 1e-4;

constexpr std::int64_t kMostEpochPoints = 40;
constexpr std::int64_t kMostCurvePoints = 2000;
constexpr std::int64_t kFewestPointRows = 8192;

// The steps since the curve's last point.
struct Stretch {
  std::int64_t rows = 0;
  double weight = 0;
  double loss = 0;
  Stopwatch watch;
};

// For an epoch that validates worse than the best. If the training loss is flat too, the model is on a
// plateau, which a stronger prior would keep it from leaving.
bool overfits(const EpochReport& worse, const EpochReport& best) {
  return worse.train_loss < 0.99 * best.train_loss || worse.prior > best.prior;
}

void log_data(const detail::TrainingData& data, const Settings& settings, bool has_valid_files) {
  const Schema& schema = data.encoder.schema;
  std::string kinds;
  for (const ColumnKind kind :
       {ColumnKind::number, ColumnKind::category, ColumnKind::list, ColumnKind::ignored}) {
    // Names, so that a wrong guess shows.
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if (column.kind == kind) names.push_back(column.name);
    }
    if (!names.empty()) kinds += fmt::format("\n  {}: {}", name_of(kind), detail::quote_some(names, 6));
  }
  log(LogLevel::info,
      fmt::format("{} of {} on {} rows{}", name_of(schema.label.task.value_or(Task{})),
                  detail::quote(schema.label_text()), format_count(data.train.size()), kinds));
  if (has_valid_files) {
    if (schema.time_column)
      log(LogLevel::warning,
          "with validation files no rows are held back, so the time column is only left out");
    if (settings.data.holdout != DataOptions{}.holdout)
      log(LogLevel::warning, "data.holdout has no effect with validation files");
  } else if (data.held_back.size() == 0) {
    log(LogLevel::info, "no rows are held back, so there is no early stopping");
  } else {
    log(LogLevel::info,
        fmt::format("held back {} rows for validation: {}", format_count(data.held_back.size()),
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

bool weights_are_finite(ModelState& model) {
  const auto finite = [](std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  std::atomic<bool> all_finite = finite(model.parameters.span());
  for (const HeldShard& shard : model.tables.shards()) {
    const detail::TableView view{.weights = shard.memory.weights.data(),
                                 .precision = model.settings.model.precision};
    detail::parallel_ranges(shard.rows * shard.columns, 1 << 14, [&](std::int64_t begin, std::int64_t end) {
      std::vector<float> values(end - begin);
      view.read(begin, values);
      if (!finite(values)) all_finite = false;
    });
  }
  return detail::combined<bool>(model.group, all_finite, distributed::ReduceOp::min);
}

// Each rank would follow its own, and the model would be none of theirs.
void check_same_settings(const distributed::ProcessGroup& group, const Settings& settings) {
  if (group.size() == 1) return;
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (entry.key.starts_with("monitor.") || entry.key == "data.temp_dir") continue;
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

[[noreturn]] void fail_diverged(std::string_view what, std::string_view when) {
  detail::fail<Error>("{} became NaN or infinite {}; lower sparse.learning_rate or dense.learning_rate", what,
                      when);
}

class Run {
 public:
  Run(ModelState& model, const detail::TrainingData& data, const detail::ExampleStore& valid,
      const TrainHandlers& handlers)
      : model_(model),
        settings_(model.settings),
        data_(data),
        valid_(valid),
        handlers_(handlers),
        trainer_(model) {}

  void run() {
    TrainReport& report = model_.report;
    report.rows = data_.train.size();
    const bool stops_early = valid_.size() != 0 && settings_.train.patience != 0;
    detail::Snapshot best(model_);
    float prior = settings_.sparse.prior.value_or(kFirstPrior);
    int last_real_gain = 0;
    for (int epoch = 1; epoch <= settings_.train.epochs; ++epoch) {
      const EpochReport result = report.epochs.emplace_back(run_epoch(epoch, prior));
      if (handlers_.epoch) handlers_.epoch(result);
      const double gain = report.valid && result.valid ? 1 - result.valid->loss() / report.valid->loss() : 1;
      if (gain > 0 || !stops_early) {
        report.best_epoch = epoch;
        report.valid = result.valid;
        report.profile.held_out = last_held_out_;
        if (stops_early) best.take();
      }
      if (gain > kRealGain) last_real_gain = epoch;
      if (stops_early && epoch - last_real_gain >= settings_.train.patience) break;
      if (report.best_epoch != epoch && !settings_.sparse.prior &&
          overfits(result, report.epochs[report.best_epoch - 1])) {
        best.restore_weights();
        prior = std::min(prior * kPriorGrowth, kLargestPrior);
      }
    }
    if (report.best_epoch != std::ssize(report.epochs)) best.restore_all();
    warn_if_useless();
    if (!weights_are_finite(model_))
      fail_diverged("a weight", fmt::format("by the end of epoch {}", report.best_epoch));
  }

 private:
  void warn_if_useless() const {
    const std::optional<Metrics>& reached = model_.report.valid;
    if (!reached) return;
    const double constant = detail::evaluate_constant(model_, valid_).loss();
    if (reached->loss() > 1.02 * constant && model_.group.rank() == 0) {
      log(LogLevel::warning, fmt::format("the validation loss, {:.4g}, is worse than always predicting the "
                                         "mean, {:.4g}; try a lower sparse.learning_rate or a simpler model",
                                         reached->loss(), constant));
    }
  }

  // From the sum of the weighted losses of rows with this weight in all.
  double mean_loss(double sum, double weight) const {
    return model_.task() == Task::regression ? std::sqrt(sum / weight) * model_.output.scale : sum / weight;
  }

  // Returns the sum of the rows' weighted losses.
  double run_steps(int epoch, float prior) {
    const int batch_size = detail::batch_size_for(settings_.train, data_.train.size());
    const detail::StepOptions options{
        .loss_scale = static_cast<float>(1 / (batch_size * data_.labels.mean_weight)),
        .prior = prior / static_cast<float>(batch_size),
        .dense = settings_.dense};
    const std::string stage = fmt::format("epoch {}", epoch);
    const std::int64_t rows = data_.train.size();
    const std::int64_t points = std::max<std::int64_t>(
        1, std::min({kMostEpochPoints, kMostCurvePoints / settings_.train.epochs, rows / kFewestPointRows}));
    TrainProfile& profile = model_.report.profile;
    detail::BatchPrefetcher batches(
        detail::ExampleStream(data_.train, detail::random_bits(settings_.train.seed, 's', epoch),
                              settings_.data.shuffle_rows),
        model_.encoder.features, batch_size);
    double loss = 0;
    std::int64_t done = 0;
    Stretch stretch;
    const auto offer_next = [&] {
      Stopwatch waiting;
      detail::ExampleBatch* const batch = batches.next();
      profile.time.batch += waiting.lap();
      if (batch != nullptr) trainer_.offer(*batch);
    };
    for (offer_next(); trainer_.has_batch();) {
      offer_next();
      const auto [size, weight, step_loss] = trainer_.step(options);
      stretch.rows += size;
      stretch.weight += weight;
      stretch.loss += step_loss;
      loss += step_loss;
      if (!std::isfinite(loss))
        fail_diverged("the loss", fmt::format("in step {} of epoch {}", done / batch_size + 1, epoch));
      done += size;
      const double share = static_cast<double>(done) / static_cast<double>(rows);
      if (done * points / rows != (done - size) * points / rows) {
        profile.curve.push_back({epoch - 1 + share, mean_loss(stretch.loss, stretch.weight),
                                 static_cast<double>(stretch.rows) / stretch.watch.lap()});
        stretch = {};
      }
      if (handlers_.progress) handlers_.progress({stage, share, done});
    }
    return loss;
  }

  EpochReport run_epoch(int epoch, float prior) {
    Stopwatch watch;
    const double weight = static_cast<double>(data_.train.size()) * data_.labels.mean_weight;
    EpochReport result{
        .epoch = epoch, .train_loss = mean_loss(run_steps(epoch, prior), weight), .prior = prior};
    result.seconds = watch.lap();
    if (valid_.size() == 0) return result;
    detail::Evaluation evaluation = detail::evaluate(model_, valid_);
    if (!std::isfinite(evaluation.metrics.loss()))
      fail_diverged("the loss", fmt::format("on the validation rows after epoch {}", epoch));
    result.valid = evaluation.metrics;
    last_held_out_ = std::move(evaluation.profile);
    const double validating = watch.lap();
    model_.report.profile.time.validation += validating;
    result.seconds += validating;
    return result;
  }

  ModelState& model_;
  const Settings& settings_;
  const detail::TrainingData& data_;
  const detail::ExampleStore& valid_;
  const TrainHandlers& handlers_;
  detail::Trainer trainer_;
  HeldOutProfile last_held_out_;
};

Model run_training(const distributed::ProcessGroup& group, const TrainFiles& files, const Settings& settings,
                   const TrainHandlers& handlers) {
  detail::check_settings(settings);
  check_same_settings(group, settings);
  if (group.size() == 1 && settings.sharding != ShardingOptions{})
    log(LogLevel::warning,
        "the sharding settings have no effect on one process; start several with `holdall launch`, and in "
        "Python call holdall.distributed.init_process_group");
  if (group.size() > 1 && !settings.sharding.params.empty()) detail::read_params(settings.sharding.params);
  const MonitorOptions own_monitors = detail::monitors_of_rank(settings.monitor, group.rank());
  // Before the reading, so that a bad path shows at once.
  const detail::Monitors configured(own_monitors);
  std::vector<std::shared_ptr<Observer>> monitors = handlers.monitors;
  for (const auto& some : {configured.stats, configured.capturing})
    monitors.insert(monitors.end(), some.begin(), some.end());
  Stopwatch watch;
  const detail::PrepareOptions options{settings.read,
                                       settings.data,
                                       settings.columns,
                                       static_cast<std::uint64_t>(settings.train.seed),
                                       files.valid.empty(),
                                       handlers.progress,
                                       group};
  detail::TrainingData data = detail::prepare_training(files.train, options);
  const detail::ExampleStore valid = detail::prepare_evaluation(files.valid, data.encoder, options);
  const detail::ExampleStore test = detail::prepare_evaluation(files.test, data.encoder, options);
  const double reading = watch.lap();
  if (group.rank() == 0) log_data(data, settings, !files.valid.empty());

  const Optimizer optimizer = detail::optimizer_for(
      settings, detail::batch_size_for(settings.train, data.train.size()), data.encoder.features.size());
  const detail::OutputScale output = output_scale(data);
  auto model = std::make_shared<ModelState>(
      settings, std::move(data.encoder), output,
      detail::ModelSetup{
          .group = group, .optimizer = optimizer, .random_start = true, .rows = data.train.size()});
  if (group.size() > 1 && group.rank() == 0) log_placements(*model);
  TrainProfile& profile = model->report.profile;
  profile = {.time = {.reading = reading}, .threads = get_num_threads(), .ranks = group.size()};
  for (const auto& monitor : monitors) model->tables.add_observer(monitor);
  Run(*model, data, files.valid.empty() ? data.held_back : valid, handlers).run();
  for (const auto& monitor : monitors) model->tables.remove_observer(*monitor);
  detail::warn_of_idle_monitors(own_monitors, profile.time.steps);
  if (test.size() != 0) {
    detail::Evaluation evaluation = detail::evaluate(*model, test);
    model->report.test = evaluation.metrics;
    profile.held_out = std::move(evaluation.profile);
  }
  return Model(std::move(model));
}

}  // namespace

Model train(const TrainFiles& files, const Settings& settings, const TrainHandlers& handlers) {
  return run_training({}, files, settings, handlers);
}

Model train_on(const distributed::ProcessGroup& group, const TrainFiles& files, const Settings& settings,
               const TrainHandlers& handlers) {
  return detail::or_abort(
      group, [&] { return run_training(detail::duplicate(group, "trainer"), files, settings, handlers); });
}

}  // namespace holdall
