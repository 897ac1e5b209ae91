// Internal: a rough measure of work, for sharing it between threads.
#pragma once

#include <cstddef>

#include "holdall/base/memory.h"
#include "holdall/base/threads.h"

namespace holdall::detail {

/// The work for one id or one bag, in about the time that one cached line takes.
constexpr std::size_t cost_of_row(std::size_t dim) {
  return 1 + (dim * sizeof(float) + kCacheLine - 1) / kCacheLine;
}

/// Less work than this does not repay handing it to another thread.
inline constexpr std::size_t kSmallestTask = 4096;

inline int threads_for(std::size_t cost) { return cost < 2 * kSmallestTask ? 1 : get_num_threads(); }

}  // namespace holdall::detail
