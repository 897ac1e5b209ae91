// Internal: when and how a run saves its state, and takes it up again.
#pragma once

#include <chrono>
#include <optional>

#include "holdall/data/training/prepare.h"
#include "holdall/model/storage/checkpoint_store.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/model/training/weight_average.h"

namespace holdall::detail {

struct CheckpointOptions {
  /// In steps. If it is unset, they go by the clock.
  std::optional<std::int64_t> every;
  /// Otherwise the run saves only when it is asked to end.
  bool is_regular = true;
  /// Whether the run goes back to its best epoch.
  bool keeps_best = true;
  /// Null for a run without one.
  WeightAverage* average = nullptr;
};

/// `resume` and `save` are for all of the coordinator's processes together.
class Checkpointer {
 public:
  /// `run` has what identifies the run. The examples' checksums may be empty, and are then found when needed.
  Checkpointer(Coordinator& coordinator, CheckpointStore store, const ModelParts& model,
               const TrainingData& data, Checkpoint run);

  /// Puts the model, its report, its average and its best epoch as they were.
  RunProgress resume(const Checkpoint& saved);
  /// The last checkpoint stays until this one is whole.
  void save(RunProgress progress);

  bool is_due_after_step() const;
  bool is_due_after_epoch() const {
    return options.is_regular && !options.every && coordinator_.saves_each_epoch();
  }
  /// By this process's own clock.
  bool is_overdue() const;

  CheckpointOptions options;

 private:
  StoredStep store(std::string_view kind, std::int64_t number, TrainingState& training);
  void change_model(const std::function<void()>& read);
  void restore(const StoredStep& step);

  Coordinator& coordinator_;
  const CheckpointStore store_;
  const ModelParts& model_;
  const TrainingData& data_;
  /// As it was last saved.
  Checkpoint checkpoint_;
  /// That of `checkpoint_.best`, or 0.
  int best_epoch_ = 0;
  std::chrono::steady_clock::time_point last_time_ = std::chrono::steady_clock::now();
};

}  // namespace holdall::detail
