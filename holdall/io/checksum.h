// Internal.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace holdall::detail {

/// The XXH3 64-bit hash of `bytes`, as 16 hexadecimal digits.
std::string checksum(std::span<const std::byte> bytes);

}  // namespace holdall::detail
