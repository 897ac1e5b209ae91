// Internal: a folder that does not outlive its process.
#pragma once

#include <filesystem>
#include <string>
#include <thread>
#include <vector>

namespace holdall::detail {

/// It is deleted with its contents, also before SIGINT, SIGTERM or SIGHUP ends the process. So a process may
/// have only one at a time.
class TemporaryFolder {
 public:
  /// An empty `parent` means the system's folder.
  TemporaryFolder(const std::filesystem::path& parent, const std::string& prefix);
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  void delete_when_told() const;

  std::filesystem::path path_;
  std::vector<int> caught_signals_;
  std::thread deleter_;
};

}  // namespace holdall::detail
