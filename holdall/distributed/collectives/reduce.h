// Internal: combining the ranks' values.
#pragma once

#include <span>

#include "holdall/distributed/array.h"

namespace holdall::detail {

/// Throws ValueError unless `op` is defined for the type.
void check_reduction(distributed::ReduceOp op, distributed::DataType dtype);

/// Combines `sources` in their order, so that all ranks and back ends get the same bits. Each is as long as
/// `result`, which may be one of them. 16-bit floats are combined as float32 and rounded once.
void reduce(distributed::ReduceOp op, distributed::DataType dtype, std::span<const std::byte* const> sources,
            std::span<std::byte> result);

}  // namespace holdall::detail
