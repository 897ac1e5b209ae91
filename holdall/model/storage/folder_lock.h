// Internal: one writer at a time in a model's folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "holdall/io/file.h"

namespace holdall::detail {

/// A saver has the folder briefly, so others wait for it. They do not wait for a run.
enum class LockHolder : std::uint8_t { saver, run };

class FolderLock {
 public:
  /// Makes the folder if it is missing. Throws ValueError if a run has it.
  FolderLock(const std::filesystem::path& folder, LockHolder holder);
  /// Removes the lock's file, and the folders that it made if they are empty.
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// Until then, the file of a holder that was killed stays, so that a refused command changes nothing.
  void begin_writing() { removes_file_ = true; }

  /// Whether someone holds it, or was killed while holding it.
  static bool is_there(const std::filesystem::path& folder);
  /// Throws ValueError unless this process sees the lock that another rank holds.
  static void check_is_seen(const std::filesystem::path& folder);

 private:
  void make_folders();
  bool try_lock();
  void remove_made_folders() const;

  std::filesystem::path folder_;
  /// The innermost first.
  std::vector<std::filesystem::path> made_;
  std::optional<File> file_;
  bool removes_file_ = false;
};

}  // namespace holdall::detail
