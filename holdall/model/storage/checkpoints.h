// Internal: the checkpoints of a run on its own ranks. docs/checkpoints.md has the format.
#pragma once

#include <filesystem>
#include <optional>

#include "holdall/model/training/coordinator.h"
#include "holdall/model/run_identity.h"
#include "holdall/model/training/snapshot.h"

namespace holdall::detail {

/// Its methods are collectives. The caller holds the folder's RunLock.
class Checkpoints {
 public:
  Checkpoints(const std::filesystem::path& model_folder, ModelState& model, Snapshot& best,
              const ExampleStore& train, const ExampleStore& valid);

  /// That of the run which can be resumed, if there is one.
  static std::optional<Schema> schema_in(const std::filesystem::path& model_folder,
                                         const distributed::ProcessGroup& group);

  /// Puts the model, its report and its best epoch as they were. False if there is no checkpoint.
  bool resume(RunProgress& progress);
  /// The last checkpoint stays until this one is whole.
  void save(const RunProgress& progress);

 private:
  struct Stored {
    std::string folder;
    std::string checksum;
  };

  const RunIdentity& identity();
  Stored store(std::string_view kind, std::int64_t number);
  TrainReport restore(const Stored& stored);
  void commit(const RunProgress& progress, const Stored& current);
  void remove_all_but(const Stored& current) const;

  const std::filesystem::path folder_;
  ModelState& model_;
  Snapshot& best_;
  const ExampleStore& train_;
  const ExampleStore& valid_;
  std::optional<RunIdentity> identity_;
  std::optional<Stored> stored_best_;
  int stored_best_epoch_ = 0;
};

}  // namespace holdall::detail
