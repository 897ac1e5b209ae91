// Internal: the ranks of a process group as a crew, or one process alone.
#pragma once

#include <chrono>
#include <memory>

#include "holdall/model/storage/checkpoints.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/train.h"

namespace holdall::detail {

class GroupCrew final : public Crew {
 public:
  /// A collective, which takes the folder.
  GroupCrew(distributed::ProcessGroup group, const TrainFiles& files, const Settings& settings);

  int rank() const override { return group_.rank(); }
  bool leads() const override { return rank() == 0; }
  ModelSetup setup() override { return {.group = group_}; }
  std::optional<ResumedReading> resumed_reading() override;
  void begin(ModelState& model, const TrainingData& data, RunProgress& progress) override;
  bool makes_checkpoints() const override { return files_.out && every_ != 0; }
  bool is_checkpoint_overdue() const override;
  void end_step(const RunProgress& progress, Pause pause) override;
  void keep_as_best() override { best_->take(); }
  void restore_best(bool with_state) override {
    with_state ? best_->restore_all() : best_->restore_weights();
  }
  bool are_weights_finite() override;

 private:
  distributed::ProcessGroup group_;
  const TrainFiles& files_;
  std::optional<std::int64_t> every_;
  /// Rank 0's.
  std::optional<RunLock> lock_;
  ModelState* model_ = nullptr;
  std::unique_ptr<Snapshot> best_;
  std::unique_ptr<Checkpoints> checkpoints_;
  std::chrono::steady_clock::time_point last_checkpoint_;
};

}  // namespace holdall::detail
