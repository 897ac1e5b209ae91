// Internal: finding a byte among many at once.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace holdall::detail {

/// A bit for each of up to 64 bytes, set where it is the wanted one.
inline std::uint64_t places_of(char wanted, std::string_view text) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t places = 0;
  std::size_t first = 0;
#ifdef __SSE2__
  if (text.size() == 64) {
    for (; first < 64; first += 16) {
      const __m128i some = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&text[first]));
      places |= static_cast<std::uint64_t>(_mm_movemask_epi8(_mm_cmpeq_epi8(some, _mm_set1_epi8(wanted))))
                << first;
    }
    return places;
  }
#endif
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  constexpr std::uint64_t kLowBits = 0x7F * kOnes;
  for (; first + 8 <= text.size(); first += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &text[first], 8);
    word ^= static_cast<unsigned char>(wanted) * kOnes;
    const std::uint64_t zero_bytes = ~(((word & kLowBits) + kLowBits) | word) >> 7 & kOnes;
    // The product gathers the eight bits in its top byte.
    places |= zero_bytes * 0x0102040810204080 >> 56 << first;
  }
  for (; first < text.size(); ++first) places |= std::uint64_t{text[first] == wanted} << first;
  return places;
}

inline std::int64_t count_of(char wanted, std::string_view text) {
  // The count of a piece fits a byte, so the compiler keeps one in each byte of a vector.
  constexpr std::size_t kPiece = 240;
  std::int64_t count = 0;
  for (; text.size() >= kPiece; text.remove_prefix(kPiece)) {
    std::uint8_t some = 0;
    for (std::size_t i = 0; i < kPiece; ++i) some += text[i] == wanted ? 1 : 0;
    count += some;
  }
  return count + std::ranges::count(text, wanted);
}

}  // namespace holdall::detail
