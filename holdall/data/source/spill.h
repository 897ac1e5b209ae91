// Internal: arrays parked in a temporary file.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "holdall/io/file.h"

namespace holdall::detail {

/// Several threads may use one at once.
class Spill {
 public:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  explicit Spill(const std::filesystem::path& directory) : file_(File::temporary(directory)) {}

  Extent append(std::span<const std::byte> bytes);

  template <class T>
  Extent append(const std::vector<T>& values) {
    return append(std::as_bytes(std::span(values)));
  }

  /// Gives its disk space back where the file system can. It must not be read again.
  void release(const Extent& extent) const;

  template <class T>
  void read(const Extent& extent, T* values) const {
    file_.read_at(extent.offset, {reinterpret_cast<std::byte*>(values), extent.bytes});
  }

  template <class T>
  std::vector<T> read(const Extent& extent) const {
    std::vector<T> values(extent.bytes / sizeof(T));
    read(extent, values.data());
    return values;
  }

 private:
  File file_;
  std::atomic<std::uint64_t> size_ = 0;
};

}  // namespace holdall::detail
