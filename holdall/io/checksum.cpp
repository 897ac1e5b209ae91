#include "holdall/io/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace holdall::detail {

std::uint64_t hash_of(std::span<const std::byte> bytes, std::uint64_t seed) {
  return bytes.empty() ? XXH3_64bits_withSeed("", 0, seed)
                       : XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string checksum(std::span<const std::byte> bytes) { return fmt::format("{:016x}", hash_of(bytes, 0)); }

std::string checksum_of_pieces(const std::function<std::span<const std::byte>()>& next) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (auto piece = next(); !piece.empty(); piece = next())
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

}  // namespace holdall::detail
