// Internal: the tables' gradients themselves, for an optimizer outside the operator.
#pragma once

#include <span>
#include <vector>

#include "holdall/embedding/cpu/backward.h"

namespace holdall::detail {

void add_dense_gradient(CpuBackward& backward, const BackwardPass& pass,
                        std::span<const std::span<float>> sums);

/// Fills `compact` with the lookup, each id replaced by its rank among the distinct ids of its table, and
/// returns those. The ids of a table with a flag in `skipped` stay as they are.
std::vector<std::vector<std::int64_t>> compact_lookup(const LookupState& lookup,
                                                      std::span<const TableView> tables,
                                                      std::span<const std::uint8_t> skipped,
                                                      LookupState& compact);

std::vector<SparseGradient> sparse_gradient(CpuBackward& backward, const BackwardPass& pass);

}  // namespace holdall::detail
