#include "holdall/embedding/row_format.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"

namespace holdall {
namespace {

// Calls `body(row number, its values, its bytes)` on all threads.
template <class Value, class Byte, class Body>
void for_each_packed_row(std::span<Value> values, std::size_t dim, RowFormat format, std::span<Byte> rows,
                         const Body& body) {
  const std::size_t bytes = row_bytes(format, dim);
  if (dim == 0 || values.size() % dim != 0 || rows.size() != values.size() / dim * bytes)
    detail::fail("{} values and {} bytes are not the same {} rows of width {}", values.size(), rows.size(),
                 name_of(format), dim);
  const auto grain = static_cast<std::int64_t>(1 + (std::size_t{1} << 16) / dim);
  detail::parallel_ranges(static_cast<std::int64_t>(values.size() / dim), grain,
                          [&](std::int64_t begin, std::int64_t end) {
                            for (std::int64_t row = begin; row < end; ++row)
                              body(row, values.subspan(row * dim, dim), rows.subspan(row * bytes, bytes));
                          });
}

void put_half(std::uint16_t bits, std::byte* place) { std::memcpy(place, &bits, sizeof bits); }

float half_at(const std::byte* place, RowFormat format = RowFormat::fp16) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, place, sizeof bits);
  return format == RowFormat::fp16 ? fp16_to_float(bits) : bf16_to_float(bits);
}

// These return whether the format holds the values.
bool pack_halves(std::span<const float> values, RowFormat format, std::span<std::byte> row) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    put_half(format == RowFormat::fp16 ? float_to_fp16(values[i]) : float_to_bf16(values[i]), &row[2 * i]);
    if (std::isinf(half_at(&row[2 * i], format))) return false;
  }
  return true;
}

// The codes go by the scale and bias as they are stored, so rounding those adds no error of its own.
bool pack_codes(std::span<const float> values, std::size_t bits, std::span<std::byte> row) {
  const auto top = static_cast<float>((1U << bits) - 1);
  const auto [lowest, highest] = std::ranges::minmax(values);
  const float bias = fp16_to_float(float_to_fp16(lowest));
  float scale = fp16_to_float(float_to_fp16((highest - bias) / top));
  if (!std::isfinite(bias) || !std::isfinite(scale)) return false;
  if (scale == 0) scale = 1;
  std::ranges::fill(row, std::byte{0});
  put_half(float_to_fp16(scale), row.data());
  put_half(float_to_fp16(bias), &row[2]);
  const float inverse = 1 / scale;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto code = static_cast<unsigned>(std::clamp(std::rint((values[i] - bias) * inverse), 0.0F, top));
    row[kScaleBiasBytes + i * bits / 8] |= static_cast<std::byte>(code << (i * bits % 8));
  }
  return true;
}

}  // namespace

void quantize_rows(std::span<const float> values, std::size_t dim, RowFormat format,
                   std::span<std::byte> rows, std::int64_t first_row) {
  for_each_packed_row(values, dim, format, rows,
                      [&](std::int64_t number, std::span<const float> its, std::span<std::byte> row) {
                        if (!std::ranges::all_of(its, [](float value) { return std::isfinite(value); }))
                          detail::fail("row {} holds NaN or infinity", first_row + number);
                        if (format == RowFormat::fp32) {
                          std::memcpy(row.data(), its.data(), row.size());
                        } else if (!(is_integer(format) ? pack_codes(its, bits_per_value(format), row)
                                                        : pack_halves(its, format, row))) {
                          const auto [lowest, highest] = std::ranges::minmax(its);
                          detail::fail("row {} holds values from {} to {}, too large for {}",
                                       first_row + number, lowest, highest, name_of(format));
                        }
                      });
}

void dequantize_rows(std::span<const std::byte> rows, std::size_t dim, RowFormat format,
                     std::span<float> values) {
  const std::size_t bits = bits_per_value(format);
  for_each_packed_row(
      values, dim, format, rows, [&](std::int64_t, std::span<float> its, std::span<const std::byte> row) {
        if (format == RowFormat::fp32) {
          std::memcpy(its.data(), row.data(), row.size());
        } else if (!is_integer(format)) {
          for (std::size_t i = 0; i < dim; ++i) its[i] = half_at(&row[2 * i], format);
        } else {
          const float scale = half_at(row.data());
          const float bias = half_at(&row[2]);
          for (std::size_t i = 0; i < dim; ++i) {
            const auto byte = static_cast<unsigned>(row[kScaleBiasBytes + i * bits / 8]);
            its[i] = scale * static_cast<float>((byte >> (i * bits % 8)) & ((1U << bits) - 1)) + bias;
          }
        }
      });
}

}  // namespace holdall
