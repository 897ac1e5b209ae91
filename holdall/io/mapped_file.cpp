#include "holdall/io/mapped_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "holdall/base/error.h"

namespace holdall::detail {

MappedFile::MappedFile(File file) : file_(std::move(file)), stamp_(stamp()) {
  const auto size = static_cast<std::size_t>(stamp_.front());
  void* const bytes = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.descriptor(), 0);
  if (bytes == MAP_FAILED) throw IoError("cannot map " + file_.name(), errno);
  bytes_ = {static_cast<std::byte*>(bytes), Unmap{size}};
}

void MappedFile::Unmap::operator()(std::byte* bytes) const { munmap(bytes, size); }

MappedFile::Stamp MappedFile::stamp() const {
  struct stat status{};
  if (fstat(file_.descriptor(), &status) != 0) throw IoError("cannot examine " + file_.name(), errno);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace holdall::detail
