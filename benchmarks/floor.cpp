#include "benchmarks/floor.h"

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "holdall/base/memory.h"
#include "holdall/base/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/floor.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace holdall::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using detail::kCacheLine;
using detail::prefetch_line;

constexpr std::size_t kRowsPerTurn = 2048;

// Calls `touch` with one byte of each line of this thread's rows. With kLines 0 the size is a variable.
template <std::size_t kLines, class Touch>
HWY_INLINE void walk_rows(const FloorRows& group, std::size_t thread, std::size_t threads,
                          const Touch& touch) {
  const std::size_t bytes = kLines != 0 ? kLines * kCacheLine : group.row_bytes;
  const bool straddles = kLines == 0 && bytes % kCacheLine != 0 && kCacheLine % bytes != 0;
  const std::size_t ahead = std::clamp<std::size_t>(4096 / bytes, 2, 48);
  std::byte* const* rows = group.rows.data();
  const std::size_t count = group.rows.size();
  for (std::size_t first = thread * kRowsPerTurn; first < count; first += threads * kRowsPerTurn) {
    const std::size_t end = std::min(first + kRowsPerTurn, count);
    for (std::size_t i = first; i < end; ++i) {
      const std::byte* later = rows[std::min(i + ahead, end - 1)];
      for (std::size_t line = 0; line < bytes; line += kCacheLine) prefetch_line(later + line);
      if (straddles) prefetch_line(later + bytes - 1);
      std::byte* row = rows[i];
      for (std::size_t line = 0; line < bytes; line += kCacheLine) touch(row[line]);
      if (straddles) touch(row[bytes - 1]);
    }
  }
}

template <class Touch>
HWY_INLINE void walk(std::span<const FloorRows> groups, std::size_t thread, std::size_t threads,
                     const Touch& touch) {
  for (const FloorRows& group : groups) {
    switch (group.row_bytes) {
      case kCacheLine: walk_rows<1>(group, thread, threads, touch); break;
      case 2 * kCacheLine: walk_rows<2>(group, thread, threads, touch); break;
      case 4 * kCacheLine: walk_rows<4>(group, thread, threads, touch); break;
      case 8 * kCacheLine: walk_rows<8>(group, thread, threads, touch); break;
      default: walk_rows<0>(group, thread, threads, touch);
    }
  }
}

// The compiler must compute `value`, and cannot know what it is afterwards.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

}  // namespace

void floor_thread(std::span<const FloorRows> groups, std::span<float> output,
                  std::span<const float> gradient) {
  const auto thread = static_cast<std::size_t>(omp_get_thread_num());
  const auto threads = static_cast<std::size_t>(omp_get_num_threads());
  constexpr std::size_t kLineFloats = kCacheLine / sizeof(float);
  const std::size_t lines = output.size() / kLineFloats;
  const std::size_t begin = lines * thread / threads * kLineFloats;
  const std::size_t end = lines * (thread + 1) / threads * kLineFloats;

  walk(groups, thread, threads, [](const std::byte& value) HWY_ATTR { opaque(value); });
  const hn::ScalableTag<float> tag;
  const auto filling = hn::Set(tag, static_cast<float>(opaque(1)));
  for (std::size_t i = begin; i < end; i += hn::Lanes(tag)) hn::StoreU(filling, tag, output.data() + i);
#pragma omp barrier
  for (std::size_t i = begin; i < end; i += kLineFloats) opaque(gradient[i]);
  walk(groups, thread, threads, [](std::byte& value) HWY_ATTR { value = opaque(value); });
}

}  // namespace holdall::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::bench {

HWY_EXPORT(floor_thread);

// It uses OpenMP directly: one region with a fixed share for each thread is the least overhead possible.
void floor_step(std::span<const FloorRows> groups, std::span<float> output, std::span<const float> gradient) {
#pragma omp parallel num_threads(get_num_threads())
  HWY_DYNAMIC_DISPATCH(floor_thread)(groups, output, gradient);
}

}  // namespace holdall::bench
#endif
