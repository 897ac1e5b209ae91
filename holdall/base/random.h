// Counter-based random numbers: a value depends on its coordinates, never on who computes it or when.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace holdall::detail {

/// A bijection of 64-bit words in which every input bit affects every output bit (SplitMix64's).
constexpr std::uint64_t mix64(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

inline constexpr std::uint64_t kGoldenGamma = 0x9E3779B97F4A7C15ULL;

/// `random_bits` with one more coordinate, from the bits without it.
constexpr std::uint64_t add_coordinate(std::uint64_t bits, std::uint64_t coordinate) {
  return mix64(bits + (coordinate + 1) * kGoldenGamma);
}

template <class... Coordinates>
constexpr std::uint64_t random_bits(std::uint64_t seed, Coordinates... coordinates) {
  std::uint64_t state = mix64(seed + kGoldenGamma);
  ((state = add_coordinate(state, static_cast<std::uint64_t>(coordinates))), ...);
  return state;
}

/// Maps random bits to [0, 1).
constexpr double unit_interval(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

/// A sequence that is the same with every standard library, which <random>'s distributions are not.
class RandomStream {
 public:
  explicit constexpr RandomStream(std::uint64_t key) : state_(mix64(key)) {}

  constexpr std::uint64_t bits() { return mix64(state_ += kGoldenGamma); }
  constexpr double uniform() { return unit_interval(bits()); }
  /// Uniform in (-bound, bound).
  constexpr float symmetric(float bound) { return static_cast<float>(2 * uniform() - 1) * bound; }
  constexpr std::uint64_t below(std::uint64_t bound) {
    return static_cast<std::uint64_t>((static_cast<__uint128_t>(bits()) * bound) >> 64);
  }

  template <class T>
  void shuffle(std::span<T> items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace holdall::detail
