#include "holdall/base/core_time.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>

namespace holdall::detail {

std::optional<CoreTime> core_time_of_this_thread() {
  const int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::array<char, 80> text{};
  const ssize_t length = read(file, text.data(), text.size());
  close(file);
  if (length <= 0) return std::nullopt;

  std::array<std::int64_t, 3> numbers{};
  const char* const end = text.data() + length;
  const char* next = text.data();
  for (std::int64_t& number : numbers) {
    next = std::from_chars(next, end, number).ptr;
    if (next != end) ++next;
  }
  const auto [running, queued, turns] = numbers;
  // A kernel that does not count writes zeros.
  if (turns == 0) return std::nullopt;
  return CoreTime{std::chrono::nanoseconds(running), std::chrono::nanoseconds(queued)};
}

}  // namespace holdall::detail
