// Internal: outputs that appear whole or not at all.
#pragma once

#include <filesystem>
#include <string_view>

#include "holdall/io/file.h"

namespace holdall::detail {

/// Whether a commit waits for the disk, so that the output also survives a crash of the machine.
enum class Durability : std::uint8_t { synced, none };

/// Such a file's name starts with this until it is committed.
inline constexpr std::string_view kStagingPrefix = ".holdall-partial-";

/// A file written beside its target and renamed over it by `commit`. A pipe or device is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& target);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  File& file() { return file_; }
  void commit(Durability durability = Durability::synced);

 private:
  std::filesystem::path target_;
  std::filesystem::path staging_;
  File file_;
};

void write_atomically(const std::filesystem::path& target, std::string_view text);

}  // namespace holdall::detail
