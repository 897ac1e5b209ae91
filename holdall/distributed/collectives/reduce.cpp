#include "holdall/distributed/collectives/reduce.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "holdall/base/dtype.h"
#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

using distributed::DataType;
using distributed::ReduceOp;

// An array need not be aligned.
template <class T>
T load_value(const std::byte* values, std::size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void store_value(std::byte* values, std::size_t index, T value) {
  std::memcpy(values + index * sizeof value, &value, sizeof value);
}

template <class T, class Function>
void combine_each(std::byte* __restrict total, const std::byte* __restrict next, std::size_t bytes,
                  Function function) {
  for (std::size_t i = 0; i < bytes / sizeof(T); ++i)
    store_value(total, i, static_cast<T>(function(load_value<T>(total, i), load_value<T>(next, i))));
}

// Integers wrap around, and NaN wins a comparison, as in PyTorch.
template <class T>
void combine_as(ReduceOp op, std::byte* total, const std::byte* next, std::size_t bytes) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto each = [&](auto function) { combine_each<T>(total, next, bytes, function); };
  if (op == ReduceOp::sum) each([](Wide a, Wide b) { return a + b; });
  if (op == ReduceOp::product) each([](Wide a, Wide b) { return a * b; });
  if (op == ReduceOp::min) each([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
  if (op == ReduceOp::max) each([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
  if constexpr (std::is_same_v<T, std::uint8_t>) {
    if (op == ReduceOp::band) each([](T a, T b) { return a & b; });
    if (op == ReduceOp::bor) each([](T a, T b) { return a | b; });
    if (op == ReduceOp::bxor) each([](T a, T b) { return a ^ b; });
  }
}

void combine(ReduceOp op, DataType dtype, void* result, const void* first, const void* second,
             std::size_t bytes) {
  using enum DataType;
  if (result == second) std::swap(first, second);
  if (result != first) std::memcpy(result, first, bytes);
  auto* const total = static_cast<std::byte*>(result);
  const auto* const next = static_cast<const std::byte*>(second);
  switch (dtype) {
    case uint16: return combine_as<std::uint16_t>(op, total, next, bytes);
    case uint32: return combine_as<std::uint32_t>(op, total, next, bytes);
    case uint64: return combine_as<std::uint64_t>(op, total, next, bytes);
    case int8: return combine_as<std::int8_t>(op, total, next, bytes);
    case int16: return combine_as<std::int16_t>(op, total, next, bytes);
    case int32: return combine_as<std::int32_t>(op, total, next, bytes);
    case int64: return combine_as<std::int64_t>(op, total, next, bytes);
    case float32: return combine_as<float>(op, total, next, bytes);
    case float64: return combine_as<double>(op, total, next, bytes);
    default: return combine_as<std::uint8_t>(op, total, next, bytes);
  }
}

template <class T>
void divide_as(ByteSpan values, T divisor) {
  for (std::size_t i = 0; i < values.size() / sizeof(T); ++i)
    store_value(values.data(), i, load_value<T>(values.data(), i) / divisor);
}

}  // namespace

void check_reduction(ReduceOp op, DataType dtype) {
  const bool is_whole = dtype < DataType::float16;
  const bool is_defined = op == ReduceOp::sum || (op == ReduceOp::avg    ? !is_whole
                                                  : op >= ReduceOp::band ? is_whole
                                                                         : dtype < DataType::complex64);
  if (!is_defined) fail("ReduceOp.{} is not defined for {}", name_of(op), name_of(dtype));
}

Reduction reduction_for(ReduceOp op, DataType dtype) {
  using enum DataType;
  if (op == ReduceOp::avg) op = ReduceOp::sum;
  if (dtype == boolean && op == ReduceOp::sum) op = ReduceOp::max;
  if (dtype == boolean || op >= ReduceOp::band) dtype = uint8;
  if (dtype >= complex64) dtype = dtype == complex64 ? float32 : float64;
  return {op, dtype, combine};
}

void divide(DataType dtype, ByteSpan values, int divisor) {
  dtype == DataType::float32 ? divide_as(values, static_cast<float>(divisor))
                             : divide_as(values, static_cast<double>(divisor));
}

void widen_halves(DataType dtype, ByteSpan halves, std::span<float> floats) {
  for (std::size_t i = 0; i < floats.size(); ++i) {
    const auto half = load_value<std::uint16_t>(halves.data(), i);
    floats[i] = dtype == DataType::float16 ? fp16_to_float(half) : bf16_to_float(half);
  }
}

void narrow_to_halves(DataType dtype, std::span<const float> floats, ByteSpan halves) {
  for (std::size_t i = 0; i < floats.size(); ++i)
    store_value<std::uint16_t>(
        halves.data(), i, dtype == DataType::float16 ? float_to_fp16(floats[i]) : float_to_bf16(floats[i]));
}

}  // namespace holdall::detail
