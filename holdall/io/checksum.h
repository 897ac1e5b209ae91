// Internal.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace holdall::detail {

/// The XXH3 64-bit hash of `bytes`, as 16 hexadecimal digits.
std::string checksum(std::span<const std::byte> bytes);

/// The same for the pieces that `next` gives, up to an empty one.
std::string checksum_of_pieces(const std::function<std::span<const std::byte>()>& next);

}  // namespace holdall::detail
