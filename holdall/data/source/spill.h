// Internal: arrays parked in a temporary file, or in memory while that has room.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/io/file.h"

namespace holdall::detail {

/// Several threads may use one at once.
class Spill {
 public:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  /// The first arrays stay in memory, up to `memory_bytes` of them. Only what they fill is resident.
  explicit Spill(const std::filesystem::path& directory, std::size_t memory_bytes = 0)
      : file_(File::temporary(directory)), memory_(memory_bytes) {}

  Extent append(std::span<const std::byte> bytes);

  template <class T>
  Extent append(const std::vector<T>& values) {
    return append(std::as_bytes(std::span(values)));
  }

  /// Gives its disk space back where the file system can. It must not be read again.
  void release(const Extent& extent) const;

  /// Gives back the memory of all that lies before `offset`, which must not be read again.
  void release_memory_before(std::uint64_t offset) const { memory_.discard_first(offset); }

  /// Null unless all of the extent lies in memory.
  const std::byte* in_memory(const Extent& extent) const {
    return extent.offset + extent.bytes <= memory_.size() ? memory_.data() + extent.offset : nullptr;
  }

  template <class T>
  void read(const Extent& extent, T* values) const {
    read_bytes(extent.offset, {reinterpret_cast<std::byte*>(values), extent.bytes});
  }

  template <class T>
  std::vector<T> read(const Extent& extent) const {
    std::vector<T> values(extent.bytes / sizeof(T));
    read(extent, values.data());
    return values;
  }

 private:
  /// How many of the `count` bytes from `offset` on lie in memory.
  std::size_t part_in_memory(std::uint64_t offset, std::size_t count) const;
  void read_bytes(std::uint64_t offset, std::span<std::byte> bytes) const;

  File file_;
  Memory memory_;
  std::atomic<std::uint64_t> size_ = 0;
};

}  // namespace holdall::detail
