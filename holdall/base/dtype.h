#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "holdall/base/enum_names.h"

namespace holdall {

/// How a table stores its weights. Arithmetic is always in float32.
enum class Precision : std::uint8_t { fp32, fp16, bf16 };

constexpr auto enum_names(Precision) { return std::to_array<std::string_view>({"fp32", "fp16", "bf16"}); }

constexpr std::size_t bytes_per_value(Precision precision) { return precision == Precision::fp32 ? 4 : 2; }

constexpr float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

/// Rounds to the nearest value, ties to even.
constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return static_cast<std::uint16_t>((bits >> 16) | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

constexpr float fp16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  std::uint32_t wide = (magnitude << 13) + (112U << 23);
  if (magnitude >= 0x7C00U) wide |= 0x7F800000U;
  if (magnitude < 0x400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

/// Rounds to the nearest value, ties to even.
constexpr std::uint16_t float_to_fp16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  std::uint32_t narrow = 0;
  if (magnitude > 0x7F800000U) {
    narrow = 0x7E00U;
  } else if (magnitude >= 0x47800000U) {
    narrow = 0x7C00U;
  } else if (magnitude < 0x38800000U) {
    // Floats next to 0.5 are 2^-24 apart, as fp16 subnormals are, so the addition does the rounding.
    narrow = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
  } else {
    narrow = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | narrow);
}

}  // namespace holdall
