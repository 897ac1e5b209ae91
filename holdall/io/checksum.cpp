#include "holdall/io/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace holdall::detail {

std::string checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", bytes.empty() ? XXH3_64bits("", 0) : XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace holdall::detail
