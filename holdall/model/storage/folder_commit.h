// Internal: putting a model in a folder that may hold another model, and anyone's files. It appears whole or
// not at all, and the folder itself is never renamed. The caller holds the FolderLock.
#pragma once

#include <filesystem>

namespace holdall::detail {

/// Makes the subfolder for a model's files, which count from the moment that its manifest is among them. Only
/// files are ever renamed, as an overlay may refuse that for a folder.
class IncomingModel {
 public:
  explicit IncomingModel(const std::filesystem::path& folder);
  /// Removes the files if the manifest has not come.
  ~IncomingModel();
  IncomingModel(const IncomingModel&) = delete;
  IncomingModel& operator=(const IncomingModel&) = delete;

 private:
  std::filesystem::path path_;
};

/// Moves the files of an incoming model into place, or removes them if it is not whole.
void finish_commit(const std::filesystem::path& folder);

/// Throws ValueError if other files have both names of one that a model needs.
void check_names_are_free(const std::filesystem::path& folder);

}  // namespace holdall::detail
