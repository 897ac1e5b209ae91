// Internal.
#pragma once

#include <cstdint>
#include <string_view>

namespace holdall::detail {

/// How many bytes of `text` are among `marks`.
inline std::size_t count_marks(std::string_view text, std::string_view marks) {
  // A sum that fits a byte lets the compiler count many bytes at once.
  constexpr std::size_t kStretch = 240;
  std::size_t count = 0;
  for (std::size_t first = 0; first < text.size(); first += kStretch) {
    std::uint8_t some = 0;
    for (const char byte : text.substr(first, kStretch)) {
      for (const char mark : marks) some += static_cast<std::uint8_t>(byte == mark);
    }
    count += some;
  }
  return count;
}

}  // namespace holdall::detail
