// Internal: the checkpoints in a run's folder, whatever processes train. docs/checkpoints.md has the format.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

/// Of some steps' examples.
struct StepSums {
  StepSums& operator+=(const StepSums& other) {
    rows += other.rows;
    weight += other.weight;
    loss += other.loss;
    return *this;
  }

  std::int64_t rows = 0;
  double weight = 0;
  /// The sum of the objective's weighted losses.
  double loss = 0;
};

/// What a run must know to go on, beside the model and its report.
struct RunProgress {
  float prior = 0;
  int last_real_gain = 0;
  /// The steps of the epoch that is under way.
  StepSums of_epoch;
  double epoch_seconds = 0;
};

/// Of the encoded examples. The training rows' order counts.
struct ExampleChecksums {
  std::string train;
  std::string valid;
};

/// A model in the store.
struct StoredStep {
  std::string folder;
  std::string identity;
};

struct Checkpoint {
  /// As TOML.
  std::string settings;
  /// Unset in version 1.
  std::optional<RunInputs> inputs;
  ExampleChecksums examples;
  /// Whether the run began under version 1, and so reads its rows as releases did then.
  bool began_in_version_1 = false;
  RunProgress progress;
  StoredStep current;
  std::optional<StoredStep> best;
  /// The running average of the weights, without optimizer state.
  std::optional<StoredStep> average;
  /// Set if the models are not in the store, but in the saves that parameter servers once made.
  std::optional<TrainReport> report_of_server_saves;
};

/// It keeps nothing in memory, so any process can take over from another. Who changes it holds the
/// FolderLock.
class CheckpointStore {
 public:
  explicit CheckpointStore(const std::filesystem::path& model_folder);

  const std::filesystem::path& folder() const { return folder_; }
  bool holds_checkpoint() const { return !index().empty(); }
  std::optional<Checkpoint> read() const;
  /// Throws if it is not the model that the checkpoint names.
  StoredModel open(const StoredStep& step) const;

  std::uint64_t bytes_of(const Checkpoint& checkpoint) const;

  /// Makes an empty folder for a model, and returns its name. `kind` is "step", "best" or "mean".
  std::string add_folder(std::string_view kind, std::int64_t number) const;
  /// The last checkpoint stays until this one is on the disk.
  void commit(const Checkpoint& checkpoint) const;
  /// From now on the store has no checkpoint, but it keeps this one's models until the user deletes them.
  void set_aside() const;
  void remove_checkpoint() const;
  /// Removes what no checkpoint needs, and the folder if that leaves it empty.
  void remove_leftovers() const;

 private:
  /// The file that says what the checkpoint is, or empty.
  std::filesystem::path index() const;
  std::set<std::string> names() const;
  /// Of the models that checkpoints which were set aside still need.
  std::set<std::string> folders_set_aside() const;

  std::filesystem::path folder_;
};

}  // namespace holdall::detail
