#include "holdall/model/training/group_coordinator.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/training/monitors.h"

namespace holdall::detail {

GroupCrew::GroupCrew(distributed::ProcessGroup group, const TrainFiles& files, const Settings& settings)
    : group_(std::move(group)), files_(files), every_(settings.train.checkpoint_every) {
  if (!files.out) {
    if (files.resumes) fail("--resume needs --out, the folder with the run's checkpoint");
    if (every_.value_or(0) != 0) fail("train.checkpoint_every needs --out, the folder for the checkpoints");
    return;
  }
  const std::filesystem::path checkpoints = *files.out / kCheckpoints;
  on_all_or_none(group_, fmt::format("take_folder(resume={})", files.resumes), [&] {
    check_monitor_paths(settings.monitor, *files.out);
    if (group_.rank() != 0) return;
    lock_.emplace(*files.out);
    std::error_code ignored;
    if (std::filesystem::exists(checkpoints / kProgressFile, ignored))
      fail(
          "{} holds an interrupted run on parameter servers; resume it with servers.count, or delete that "
          "folder",
          display(checkpoints));
    if (files.resumes && !std::filesystem::exists(checkpoints / kRunFile, ignored) &&
        std::filesystem::exists(*files.out / kManifest, ignored))
      log(LogLevel::warning, fmt::format("{} holds a finished model and no checkpoint, so the run starts "
                                         "anew, and will replace that model",
                                         display(*files.out)));
    if (!files.resumes && std::filesystem::exists(checkpoints / kRunFile, ignored))
      log(LogLevel::warning,
          fmt::format(
              "without --resume it starts anew; the interrupted run in {} stays until this one first saves",
              display(checkpoints)));
  });
  check_can_write_model(*files.out, group_, Writer::run_under_way);
}

std::optional<ResumedReading> GroupCrew::resumed_reading() {
  if (!files_.out || !files_.resumes) return {};
  std::optional<Schema> schema = Checkpoints::schema_in(*files_.out, group_);
  return schema ? std::optional(ResumedReading{std::move(schema)}) : std::nullopt;
}

void GroupCrew::begin(ModelState& model, const TrainingData& data, RunProgress& progress) {
  model_ = &model;
  best_ = std::make_unique<Snapshot>(model);
  last_checkpoint_ = std::chrono::steady_clock::now();
  if (!files_.out) return;
  checkpoints_ = std::make_unique<Checkpoints>(*files_.out, model, *best_, data.train, data.valid);
  if (files_.resumes && checkpoints_->resume(progress) && leads()) {
    log(LogLevel::info, fmt::format("resuming after step {}, in epoch {}", model.report.profile.time.steps,
                                    model.report.epochs.size() + 1));
  }
}

bool GroupCrew::is_checkpoint_overdue() const {
  return files_.out && !every_ &&
         std::chrono::steady_clock::now() - last_checkpoint_ > std::chrono::minutes(10);
}

void GroupCrew::end_step(const RunProgress& progress, Pause pause) {
  const std::int64_t steps = model_->report.profile.time.steps;
  if (!makes_checkpoints() || (pause == Pause::none && (!every_ || steps % *every_ != 0))) return;
  checkpoints_->save(progress);
  last_checkpoint_ = std::chrono::steady_clock::now();
  if (pause == Pause::stop && leads())
    log(LogLevel::info, fmt::format("saved a checkpoint after step {}; --resume goes on from there", steps));
}

bool GroupCrew::are_weights_finite() {
  ModelState& model = *model_;
  const auto finite = [](std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  std::atomic<bool> all_finite = finite(model.parameters.span());
  for (const HeldShard& shard : model.tables.shards()) {
    const TableView view{.weights = shard.memory.weights.data(), .precision = model.settings.model.precision};
    parallel_ranges(shard.rows * shard.columns, 1 << 14, [&](std::int64_t begin, std::int64_t end) {
      std::vector<float> values(end - begin);
      view.read(begin, values);
      if (!finite(values)) all_finite = false;
    });
  }
  return combined<bool>(model.group, all_finite, distributed::ReduceOp::min);
}

}  // namespace holdall::detail
