// Internal: a shard's arrays as the tensors of a file.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "holdall/embedding/optimizer.h"
#include "holdall/embedding/table_chunks.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

/// FBGEMM's names for an optimizer's two arrays.
inline constexpr std::array kStateNames = {"momentum1", "momentum2"};

/// The weights or one state array of a shard.
struct ShardArray {
  TableArray array;
  TensorInfo info;
  std::size_t value_bytes = sizeof(float);
  /// Otherwise it has one value for each row, and is never cut by column.
  bool has_columns = true;
};

std::vector<ShardArray> shard_arrays(const std::string& table, Precision precision, OptimizerKind optimizer,
                                     const Shard& shard, bool of_state);

/// "weights.safetensors" or "optimizer.safetensors", and for a rank's shards "weights-3.safetensors".
std::string tensor_file(bool holds_state, std::optional<int> rank = {});

}  // namespace holdall::detail
