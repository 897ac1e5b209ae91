#include "holdall/io/free_space.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace holdall::detail {

std::optional<FreeSpace> free_space(const File& file) {
  struct statvfs system{};
  struct stat status{};
  if (fstatvfs(file.descriptor(), &system) != 0 || system.f_blocks == 0 ||
      fstat(file.descriptor(), &status) != 0)
    return {};
  // Root may also use the reserved blocks.
  return FreeSpace{(geteuid() == 0 ? system.f_bfree : system.f_bavail) * system.f_frsize, status.st_dev};
}

}  // namespace holdall::detail
