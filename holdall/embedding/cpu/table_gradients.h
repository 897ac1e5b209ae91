// Internal: the tables' gradients themselves, for an optimizer outside the operator.
#pragma once

#include <span>
#include <vector>

#include "holdall/embedding/cpu/backward.h"

namespace holdall::detail {

void add_dense_gradient(CpuBackward& backward, const BackwardPass& pass,
                        std::span<const std::span<float>> sums);

std::vector<SparseGradient> sparse_gradient(CpuBackward& backward, const BackwardPass& pass);

}  // namespace holdall::detail
