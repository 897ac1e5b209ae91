// Internal: combining the ranks' values.
#pragma once

#include <span>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

/// Throws ValueError unless `op` is defined for the type.
void check_reduction(distributed::ReduceOp op, distributed::DataType dtype);

/// What an engine does for it. An average is a sum, which the caller then divides.
Reduction reduction_for(distributed::ReduceOp op, distributed::DataType dtype);

/// For float32 and float64.
void divide(distributed::DataType dtype, ByteSpan values, int divisor);

/// These two are for float16 and bfloat16.
void widen_halves(distributed::DataType dtype, ByteSpan halves, std::span<float> floats);
void narrow_to_halves(distributed::DataType dtype, std::span<const float> floats, ByteSpan halves);

}  // namespace holdall::detail
