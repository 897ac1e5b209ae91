// Internal: the forward pass on the CPU.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

struct ForwardResult {
  /// The pass gave up, and the output is incomplete. A first offset above 0 does not count here.
  bool bad_offsets = false;
  /// These were looked up as row 0.
  std::int64_t bad_ids = 0;
};

/// Checks the batch, copies it to `lookup` and pools it, piece by piece, while each piece is in the cache.
/// `lookup.ranges` must describe the batch. With a default-constructed `output` it does not pool.
ForwardResult cpu_forward(std::span<const TableView> tables, Pooling pooling, const Batch& batch,
                          std::span<float> output, LookupState& lookup);

/// Pools a batch that is already in `lookup`.
void pool_lookup(std::span<const TableView> tables, Pooling pooling, const LookupState& lookup,
                 std::span<float> output);

}  // namespace holdall::detail
