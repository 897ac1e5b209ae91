// Internal: a file in which rank 0 says where it listens.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "holdall/distributed/rendezvous/address.h"

namespace holdall::detail {

/// The path of "file://PATH", or an empty one for another init method.
std::filesystem::path rendezvous_path(const std::string& init_method);

/// The file exists while this lives. It replaces one that is empty or an earlier job's, and no other.
class RendezvousFile {
 public:
  RendezvousFile(std::filesystem::path path, const RendezvousAddress& place);
  ~RendezvousFile();
  RendezvousFile(const RendezvousFile&) = delete;
  RendezvousFile& operator=(const RendezvousFile&) = delete;

  /// Tells this job from others.
  const std::string& job() const { return job_; }

  /// The place and the job's id, or nothing if the file is missing or empty.
  static std::optional<std::pair<RendezvousAddress, std::string>> read(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  std::string job_;
};

}  // namespace holdall::detail
