#include "holdall/model/training/checkpointer.h"

#include "holdall/base/fail.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/storage/model_files.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/server_saves.h"
#include "holdall/model/training/example_checksums.h"

namespace holdall::detail {

Checkpointer::Checkpointer(Coordinator& coordinator, CheckpointStore store, const ModelParts& model,
                           const TrainingData& data, Checkpoint run)
    : coordinator_(coordinator),
      store_(std::move(store)),
      model_(model),
      data_(data),
      checkpoint_(std::move(run)) {}

bool Checkpointer::is_due_after_step() const {
  return options.every.value_or(0) != 0 && model_.report.profile.time.steps % options.every.value_or(1) == 0;
}

bool Checkpointer::is_overdue() const {
  return options.is_regular && !options.every &&
         std::chrono::steady_clock::now() - last_time_ > std::chrono::minutes(10);
}

StoredStep Checkpointer::store(std::string_view kind, std::int64_t number, TrainingState& training) {
  const std::string name = coordinator_.once([&] { return store_.add_folder(kind, number); });
  coordinator_.with_model(ModelAccess::read, [&] {
    write_model_files({model_.inference, training, model_.report, model_.config}, store_.folder() / name);
    return "";
  });
  return {name, coordinator_.once([&] { return StoredModel(store_.folder() / name).identity(); })};
}

void Checkpointer::change_model(const std::function<void()>& read) {
  coordinator_.with_weights(ModelAccess::change, "read_checkpoint()", read);
}

void Checkpointer::restore(const StoredStep& step) {
  change_model([&] { store_.open(step).fill(model_.inference, model_.training); });
}

RunProgress Checkpointer::resume(const Checkpoint& saved) {
  TrainReport report = saved.report_of_server_saves.value_or(TrainReport());
  if (saved.report_of_server_saves) {
    if (options.keeps_best) {
      change_model([&] { read_server_save(store_.folder(), report.best_epoch, model_); });
      coordinator_.keep_as_best();
    }
    change_model([&] { read_server_save(store_.folder(), static_cast<int>(report.epochs.size()), model_); });
  } else {
    const bool has_separate_best = saved.best && saved.best->folder != saved.current.folder;
    on_all_or_none(coordinator_.group(), "open_checkpoint()", [&] {
      report = store_.open(saved.current).report();
      if (!coordinator_.leads()) return;
      // The run has made these anew, but damage must not go unnoticed.
      store_.open(saved.current).verify_description();
      if (has_separate_best) store_.open(*saved.best).verify_description();
      if (saved.average) store_.open(*saved.average).verify_description();
    });
    if (saved.best) {
      restore(*saved.best);
      coordinator_.keep_as_best();
      best_epoch_ = report.best_epoch;
    }
    if (saved.average && options.average != nullptr) {
      TrainingState none;
      change_model([&] { store_.open(*saved.average).fill(model_.inference, none); });
      options.average->reset();
    }
    if (!saved.best || has_separate_best) restore(saved.current);
    checkpoint_.current = saved.current;
    checkpoint_.best = saved.best;
  }
  // These may differ from the saved run's.
  report.profile.threads = model_.report.profile.threads;
  report.profile.ranks = model_.report.profile.ranks;
  model_.report = std::move(report);
  RunProgress progress = saved.progress;
  // Trainers that each have sums of their own add them up.
  if (coordinator_.uses_servers() && !coordinator_.leads()) progress.of_epoch = {progress.of_epoch.rows};
  return progress;
}

void Checkpointer::save(RunProgress progress) {
  const TrainReport& report = model_.report;
  coordinator_.join(progress.of_epoch);
  if (checkpoint_.examples.train.empty()) checkpoint_.examples = checksums_of(coordinator_.group(), data_);
  checkpoint_.progress = progress;
  checkpoint_.current = store("step", report.profile.time.steps, model_.training);
  if (options.average != nullptr && !options.average->is_empty()) {
    TrainingState none;
    options.average->swap();
    checkpoint_.average = store("mean", report.profile.time.steps, none);
    options.average->swap();
  }
  if (options.keeps_best && report.best_epoch != best_epoch_) {
    best_epoch_ = report.best_epoch;
    checkpoint_.best = checkpoint_.current;
    if (checkpoint_.average || progress.of_epoch.rows != 0 ||
        report.best_epoch != std::ssize(report.epochs)) {
      // The tables are in memory only once, so the best epoch takes their place while it is written.
      coordinator_.restore_best(true);
      checkpoint_.best = store("best", report.best_epoch, model_.training);
      restore(checkpoint_.current);
    }
  }
  coordinator_.once([&] {
    store_.commit(checkpoint_);
    return "";
  });
  last_time_ = std::chrono::steady_clock::now();
}

}  // namespace holdall::detail
