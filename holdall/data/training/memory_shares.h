// Internal: how `data.memory_bytes` is divided.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>

#include "holdall/base/fail.h"
#include "holdall/base/memory.h"
#include "holdall/base/text.h"
#include "holdall/data/options.h"
#include "holdall/data/source/ranks.h"

namespace holdall::detail {

/// In bytes. All are held at once, while the parsed rows are encoded as examples.
struct MemoryShares {
  std::size_t rows = 0;
  std::size_t examples = 0;
  std::size_t valid_rows = 0;
  std::size_t valid_examples = 0;
};

inline MemoryShares share_memory(const DataOptions& data, const Ranks& ranks) {
  constexpr std::size_t kMostByDefault = std::size_t{128} << 20;
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  const std::size_t limit = std::min<std::size_t>(memory_limit(), addresses.rlim_cur);
  // Jobs have several ranks because their memory is short.
  const std::size_t bytes =
      data.memory_bytes.value_or(ranks.is_alone() ? std::min(limit / 16, kMostByDefault) : 0);
  if (bytes > limit)
    fail("data.memory_bytes is {}, and this process may use {}", format_bytes(bytes), format_bytes(limit));
  const std::size_t part = bytes / 16;
  return {.rows = 6 * part, .examples = 8 * part, .valid_rows = part, .valid_examples = part};
}

}  // namespace holdall::detail
