// Internal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace holdall::detail {

/// The XXH3 64-bit hash of `bytes`, as 16 hexadecimal digits.
std::string checksum(std::span<const std::byte> bytes);

inline std::string text_checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

/// As a number, and with a seed.
std::uint64_t hash_of(std::span<const std::byte> bytes, std::uint64_t seed);

/// As `checksum`, for the pieces that `next` gives, up to an empty one.
std::string checksum_of_pieces(const std::function<std::span<const std::byte>()>& next);

}  // namespace holdall::detail
