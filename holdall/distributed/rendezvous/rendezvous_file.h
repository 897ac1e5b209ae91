// Internal: a file in which rank 0 says where it listens.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "holdall/distributed/rendezvous/rendezvous.h"

namespace holdall::detail {

/// The path of "file://PATH", or an empty one for another init method.
std::filesystem::path meeting_path(const std::string& init_method);

/// The file exists while this lives. It replaces one that is empty or an earlier job's, and no other.
class MeetingFile {
 public:
  MeetingFile(std::filesystem::path path, const MeetingPlace& place);
  ~MeetingFile();
  MeetingFile(const MeetingFile&) = delete;
  MeetingFile& operator=(const MeetingFile&) = delete;

  /// Tells this job from others.
  const std::string& mark() const { return mark_; }

  /// The place and the mark, or nothing if the file is missing or empty.
  static std::optional<std::pair<MeetingPlace, std::string>> read(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  std::string mark_;
};

}  // namespace holdall::detail
