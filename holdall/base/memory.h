// Internal: memory for tables and scratch space.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

namespace holdall::detail {

inline constexpr std::size_t kCacheLine = 64;

/// Into the second-level cache, which can wait for more lines at once than the first.
inline void prefetch_line(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC takes a function that only prefetches to have no effect, and deletes the calls to it.
  asm volatile("");
}

/// Zeroed bytes that start on a cache line. Large blocks lie on huge pages, where the system has them,
/// because random rows otherwise miss the TLB on nearly every access.
class Memory {
 public:
  Memory() = default;
  explicit Memory(std::size_t bytes);

  std::byte* data() const { return block_.get(); }
  std::size_t size() const { return block_ ? block_.get_deleter().bytes : 0; }
  /// Gives the system back what it can of the first `bytes`, whose values are then lost.
  void discard_first(std::size_t bytes) const;

 private:
  struct Release {
    std::size_t bytes;
    void operator()(std::byte* block) const;
  };
  std::unique_ptr<std::byte, Release> block_{nullptr, Release{0}};
};

/// Asks for huge pages under memory that someone else allocated, and moves what it already holds to them.
void prefer_huge_pages(std::span<std::byte> bytes);

/// An array that keeps its memory when it shrinks. Only `extend` keeps its values when it grows.
template <class T>
  requires std::is_trivially_copyable_v<T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(std::size_t count) { resize(count); }

  T* resize(std::size_t count) {
    if (count * sizeof(T) > memory_.size()) {
      // The slack stops a size that wanders from step to step from allocating again and again.
      const std::size_t capacity = memory_.size() == 0 ? count : count + count / 8;
      memory_ = Memory();
      size_ = 0;
      memory_ = Memory(capacity * sizeof(T));
    }
    size_ = count;
    return data();
  }

  /// Adds `count` items, and returns the first of them.
  T* extend(std::size_t count) {
    const std::size_t needed = (size_ + count) * sizeof(T);
    if (needed > memory_.size()) {
      Memory larger(std::max(needed, 2 * memory_.size()));
      std::copy_n(memory_.data(), size_ * sizeof(T), larger.data());
      memory_ = std::move(larger);
    }
    size_ += count;
    return data() + (size_ - count);
  }

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  std::size_t size() const { return size_; }
  std::span<T> span() const { return {data(), size_}; }
  T& operator[](std::size_t index) const { return data()[index]; }

 private:
  Memory memory_;
  std::size_t size_ = 0;
};

/// The machine's memory, or the limit of the process's control group where that is lower.
std::size_t memory_limit();

/// The memory that this process holds now.
std::size_t resident_bytes();

}  // namespace holdall::detail
