#include "holdall/distributed/collectives/reduce.h"

#include <algorithm>
#include <cstring>

#include "holdall/base/dtype.h"
#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

using distributed::DataType;
using distributed::ReduceOp;

constexpr std::size_t kReduceBlock = 1024;

template <class T>
struct Plain {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

template <float (*kWiden)(std::uint16_t), std::uint16_t (*kNarrow)(float)>
struct Halved {
  using Stored = std::uint16_t;
  static float widen(Stored value) { return kWiden(value); }
  static Stored narrow(float value) { return kNarrow(value); }
};

template <class T>
void combine(ReduceOp op, T* __restrict total, const T* __restrict next, std::size_t count) {
  const auto each = [&](auto function) {
    for (std::size_t i = 0; i < count; ++i) total[i] = static_cast<T>(function(total[i], next[i]));
  };
  // Integers wrap around, and NaN wins a comparison, as in PyTorch.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto is_nan = [](T value) {
    return std::is_floating_point_v<T> && __builtin_isnan(static_cast<double>(value));
  };
  if (op == ReduceOp::sum || op == ReduceOp::avg) each([](Wide a, Wide b) { return a + b; });
  if (op == ReduceOp::product) each([](Wide a, Wide b) { return a * b; });
  if (op == ReduceOp::min) each([&](T a, T b) { return a < b || is_nan(a) ? a : b; });
  if (op == ReduceOp::max) each([&](T a, T b) { return a > b || is_nan(a) ? a : b; });
  if constexpr (std::is_same_v<T, std::uint8_t>) {
    if (op == ReduceOp::band) each([](T a, T b) { return a & b; });
    if (op == ReduceOp::bor) each([](T a, T b) { return a | b; });
    if (op == ReduceOp::bxor) each([](T a, T b) { return a ^ b; });
  }
}

template <class Format>
void reduce_as(ReduceOp op, std::span<const std::byte* const> sources, std::span<std::byte> result) {
  using Stored = typename Format::Stored;
  using Value = decltype(Format::widen(Stored{}));
  std::array<Value, kReduceBlock> total;
  std::array<Value, kReduceBlock> next;
  std::array<Stored, kReduceBlock> stored;
  for (std::size_t start = 0; start < result.size(); start += sizeof stored) {
    const std::size_t bytes = std::min(sizeof stored, result.size() - start);
    const std::size_t count = bytes / sizeof(Stored);
    // Copying also serves arrays that are not aligned.
    const auto load = [&](const std::byte* source, Value* values) {
      if constexpr (std::is_same_v<Stored, Value>) {
        std::memcpy(values, source + start, bytes);
      } else {
        std::memcpy(stored.data(), source + start, bytes);
        std::transform(stored.begin(), stored.begin() + count, values, Format::widen);
      }
    };
    load(sources.front(), total.data());
    for (const std::byte* source : sources.subspan(1)) {
      load(source, next.data());
      combine(op, total.data(), next.data(), count);
    }
    if constexpr (std::is_floating_point_v<Value>) {
      for (std::size_t i = 0; op == ReduceOp::avg && i < count; ++i)
        total[i] /= static_cast<Value>(sources.size());
    }
    std::transform(total.begin(), total.begin() + count, stored.begin(), Format::narrow);
    std::memcpy(&result[start], stored.data(), bytes);
  }
}

}  // namespace

void check_reduction(ReduceOp op, DataType dtype) {
  const bool is_whole = dtype < DataType::float16;
  const bool is_defined = op == ReduceOp::sum || (op == ReduceOp::avg    ? !is_whole
                                                  : op >= ReduceOp::band ? is_whole
                                                                         : dtype < DataType::complex64);
  if (!is_defined) fail("ReduceOp.{} is not defined for {}", name_of(op), name_of(dtype));
}

void reduce(ReduceOp op, DataType dtype, std::span<const std::byte* const> sources,
            std::span<std::byte> result) {
  using enum DataType;
  if (dtype == boolean && op == ReduceOp::sum) op = ReduceOp::max;
  switch (op >= ReduceOp::band ? uint8 : dtype) {
    case boolean:
    case uint8: return reduce_as<Plain<std::uint8_t>>(op, sources, result);
    case uint16: return reduce_as<Plain<std::uint16_t>>(op, sources, result);
    case uint32: return reduce_as<Plain<std::uint32_t>>(op, sources, result);
    case uint64: return reduce_as<Plain<std::uint64_t>>(op, sources, result);
    case int8: return reduce_as<Plain<std::int8_t>>(op, sources, result);
    case int16: return reduce_as<Plain<std::int16_t>>(op, sources, result);
    case int32: return reduce_as<Plain<std::int32_t>>(op, sources, result);
    case int64: return reduce_as<Plain<std::int64_t>>(op, sources, result);
    case float16: return reduce_as<Halved<fp16_to_float, float_to_fp16>>(op, sources, result);
    case bfloat16: return reduce_as<Halved<bf16_to_float, float_to_bf16>>(op, sources, result);
    case float32:
    case complex64: return reduce_as<Plain<float>>(op, sources, result);
    case float64:
    case complex128: return reduce_as<Plain<double>>(op, sources, result);
  }
}

}  // namespace holdall::detail
