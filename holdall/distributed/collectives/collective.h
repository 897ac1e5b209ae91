// Internal: one call of a collective, as a back end gets it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

using Parts = std::vector<ByteSpan>;

inline std::size_t total_bytes(std::span<const ByteSpan> parts) {
  std::size_t bytes = 0;
  for (const ByteSpan part : parts) bytes += part.size();
  return bytes;
}

/// Whether they lie back to back in memory, if the empty ones are left out.
bool are_adjacent(std::span<const ByteSpan> parts);
bool overlap(ByteSpan first, ByteSpan second);

/// The comments give the inputs, and then the outputs.
enum class CollectiveKind : std::uint8_t {
  broadcast,       ///< none; the array
  all_reduce,      ///< none; one or more arrays
  reduce,          ///< none; the array
  all_gather,      ///< one or more arrays; as many for each rank
  gather,          ///< the array; at the root, one for each rank
  scatter,         ///< at the root, one for each rank; the array
  reduce_scatter,  ///< one for each rank; the array
  all_to_all       ///< one for each rank; one for each rank
};

struct Collective {
  bool is_reduction() const {
    return kind == CollectiveKind::all_reduce || kind == CollectiveKind::reduce ||
           kind == CollectiveKind::reduce_scatter;
  }

  CollectiveKind kind{};
  distributed::DataType dtype = distributed::DataType::uint8;
  distributed::ReduceOp op = distributed::ReduceOp::sum;
  /// Within the group.
  int root = 0;
  Parts inputs;
  Parts outputs;
  /// What all ranks must agree on, such as `all_reduce(pg=0, op=SUM, dtype=float32, count=4)`.
  std::string signature;
  /// The arrays that the parts lie in. Either all are on a GPU, or none is.
  std::vector<distributed::ArrayView> arrays;
};

}  // namespace holdall::detail
