// Internal: a model's folder while a run trains into it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "holdall/io/file.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {

/// Within the model's folder. It goes when the finished model takes that folder's place.
inline constexpr std::string_view kCheckpoints = "checkpoints";
inline constexpr std::string_view kLockFile = "lock";
/// Written last: of a run on its own ranks, and of one on parameter servers.
inline constexpr std::string_view kRunFile = "run.json";
inline constexpr std::string_view kProgressFile = "progress.json";

/// Keeps other runs out while it lives.
class RunLock {
 public:
  /// Throws ValueError if another run has the folder, or if it holds what a model would destroy.
  explicit RunLock(const std::filesystem::path& model_folder);
  /// Removes the folders that it made, unless they hold a checkpoint.
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

 private:
  bool is_in_place() const;

  std::filesystem::path checkpoints_;
  bool has_made_model_folder_ = false;
  std::optional<File> file_;
};

/// For a run that starts in that folder.
Writer starting_writer(const std::filesystem::path& model_folder);

/// Whether a run gives its files there such a name.
bool is_checkpoint_name(std::string_view name);
bool is_stored_model(std::string_view name);
/// Only what has such a name goes, and never the lock.
void remove_from_checkpoints(const std::filesystem::path& checkpoints,
                             const std::function<bool(const std::string&)>& is_unwanted);

/// Throws ValueError if a run has the folder, or has left a checkpoint in it.
void check_no_run_in(const std::filesystem::path& model_folder);

}  // namespace holdall::detail
