// The bytes of a row in a table that is only read. See docs/export.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "holdall/base/dtype.h"

namespace holdall {

/// An integer row is an fp16 scale, an fp16 bias and unsigned codes, the first in the lowest bits. A value is
/// scale * code + bias. These are the bytes of FBGEMM's inference operator.
enum class RowFormat : std::uint8_t { fp32, fp16, bf16, int8, int4, int2 };

constexpr auto enum_names(RowFormat) {
  return std::to_array<std::string_view>({"fp32", "fp16", "bf16", "int8", "int4", "int2"});
}

inline constexpr std::size_t kScaleBiasBytes = 4;

constexpr RowFormat row_format_of(Precision precision) { return static_cast<RowFormat>(precision); }
constexpr bool is_integer(RowFormat format) { return format >= RowFormat::int8; }

constexpr std::size_t bits_per_value(RowFormat format) {
  return std::to_array<std::size_t>({32, 16, 16, 8, 4, 2})[static_cast<std::size_t>(format)];
}

constexpr std::size_t row_bytes(RowFormat format, std::size_t dim) {
  return (is_integer(format) ? kScaleBiasBytes : 0) + (dim * bits_per_value(format) + 7) / 8;
}

/// Stores `[rows, dim]` values as rows without padding. The codes span each row's range. Throws ValueError
/// for a value that is not finite or that the format cannot hold, and counts rows from `first_row` in its
/// message.
void quantize_rows(std::span<const float> values, std::size_t dim, RowFormat format,
                   std::span<std::byte> rows, std::int64_t first_row = 0);

void dequantize_rows(std::span<const std::byte> rows, std::size_t dim, RowFormat format,
                     std::span<float> values);

}  // namespace holdall
