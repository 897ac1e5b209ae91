// Internal: a model's arrays as the tensors of its files.
#pragma once

#include <optional>
#include <vector>

#include "holdall/io/safetensors.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

/// For the functions below: the weights' file, and perhaps the state's.
inline std::vector<bool> tensor_kinds(bool has_state) {
  return has_state ? std::vector{false, true} : std::vector{false};
}

/// The weights, or else the optimizer's state: of the dense layers, and of the shards that this rank stores.
std::vector<Tensor> dense_tensors(ModelState& model, bool of_state);
std::vector<Tensor> shard_tensors(ModelState& model, bool of_state);

/// The shards in the file of a rank, or without any placements the whole tables. Rank 0 stores the replicas.
std::vector<Shard> stored_shards(std::span<const Table> tables, std::span<const Placement> placements,
                                 int rank);
/// Leaves out those that have nothing in common with this rank's.
std::vector<Shard> needed_shards(ModelState& model, std::vector<Shard> stored);
/// Copies what this rank holds of those, however they were cut. It needs little memory of its own.
void read_shards(const SafetensorsReader& reader, std::span<const Shard> needed, ModelState& model,
                 bool of_state);

}  // namespace holdall::detail
