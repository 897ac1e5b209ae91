// Internal: what a run's folder holds of earlier runs, and whether this run is one of them.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "holdall/data/training/prepare.h"
#include "holdall/model/storage/checkpoint_store.h"
#include "holdall/model/train.h"

namespace holdall::detail {

enum class Course : std::uint8_t {
  start,
  resume,
  /// It starts, once the checkpoint of another run is set aside.
  displace,
  /// It has finished before.
  repeat
};

/// It changes no file, and is no collective. What the run must not do, it refuses by a ValueError.
class EarlierRuns {
 public:
  /// `files.out` is set, and its lock is held.
  EarlierRuns(const TrainFiles& files, const Settings& settings);

  /// Set if the run to resume began in a release that read its rows in another way.
  std::optional<ResumedReading> resumed_reading() const;

  /// That of the model in the checkpoint, which an earlier release may have chosen.
  NetworkForm resumed_form() const;
  Course course_for(const RunInputs& inputs);
  /// For `Course::resume`, once the rows are encoded.
  Course confirm(const ExampleChecksums& examples);

  /// Of an unfinished run, or null.
  const Checkpoint* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  /// Whether the run that left the folder's model ended before it had removed its checkpoint.
  bool has_stale_checkpoint() const { return has_stale_checkpoint_; }

  const CheckpointStore store;
  /// For the user, about the course that was chosen. It may be empty.
  std::string remark;

 private:
  /// What the finished run had and this one has not, or empty.
  std::string difference_from_finished(const RunInputs& inputs) const;
  Course after_difference(const std::string& difference);

  const std::filesystem::path folder_;
  const Settings& settings_;
  const bool resumes_;
  const bool is_in_place_;
  std::optional<Checkpoint> checkpoint_;
  bool has_stale_checkpoint_ = false;
  bool has_model_ = false;
  /// Of that model, as far as it can be read.
  std::optional<RunRecord> finished_;
  Settings finished_settings_;
  std::exception_ptr model_error_;
};

}  // namespace holdall::detail
