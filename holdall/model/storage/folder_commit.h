// Internal: putting a model in a folder that may hold another model, and anyone's files. It appears whole or
// not at all, and the folder itself is never renamed. The caller holds the FolderLock.
#pragma once

#include <filesystem>

namespace holdall::detail {

/// An empty subfolder for a model's files, which is removed unless it is committed.
class StagedModel {
 public:
  explicit StagedModel(std::filesystem::path folder);
  ~StagedModel();
  StagedModel(const StagedModel&) = delete;
  StagedModel& operator=(const StagedModel&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// One rename makes it the folder's model. Then its files move into place.
  void commit();

 private:
  std::filesystem::path folder_;
  std::filesystem::path path_;
};

/// Removes what a writer that was killed has half written, and moves in the rest of what it has committed.
void finish_last_commit(const std::filesystem::path& folder);

/// Throws ValueError if other files have both names of one that a model needs.
void check_names_are_free(const std::filesystem::path& folder);

}  // namespace holdall::detail
