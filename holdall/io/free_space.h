// Internal: how much a file system still takes.
#pragma once

#include <cstdint>
#include <optional>

#include "holdall/io/file.h"

namespace holdall::detail {

struct FreeSpace {
  std::uint64_t bytes = 0;
  /// The same for all files of one file system.
  std::uint64_t device = 0;
};

/// Where an open file or folder lies. Unset for a file system that does not tell, as many over object stores.
std::optional<FreeSpace> free_space(const File& file);

}  // namespace holdall::detail
