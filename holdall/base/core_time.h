// Internal: what the kernel's scheduler has given a thread.
#pragma once

#include <chrono>
#include <optional>

namespace holdall::detail {

struct CoreTime {
  std::chrono::nanoseconds running{};
  /// Ready to run, while other threads had the cores. Sleep is in neither figure.
  std::chrono::nanoseconds queued{};
};

/// Of the calling thread since it began. Unset where the kernel does not tell. It allocates nothing.
std::optional<CoreTime> core_time_of_this_thread();

}  // namespace holdall::detail
