// Internal: a model's arrays as the tensors of its files.
#pragma once

#include <span>
#include <vector>

#include "holdall/embedding/embedding_operator.h"
#include "holdall/io/safetensors.h"
#include "holdall/model/network/dense_adam.h"
#include "holdall/model/network/layers.h"
#include "holdall/sharding/plan.h"

namespace holdall::detail {

/// For the functions below: the weights' file, and perhaps the state's.
inline std::vector<bool> tensor_kinds(bool has_state) {
  return has_state ? std::vector{false, true} : std::vector{false};
}

std::vector<Tensor> dense_tensors(const NetworkLayout& layout, std::span<float> parameters);
std::vector<Tensor> dense_tensors(const NetworkLayout& layout, const DenseAdam& optimizer);

/// The shards in the file of a rank, or without any placements the whole tables. Rank 0 stores the replicas.
std::vector<Shard> stored_shards(std::span<const Table> tables, std::span<const Placement> placements,
                                 int rank);

/// The weights, or else the optimizer's state, of some of the shards that the operator reaches.
std::vector<StreamedTensor> shard_tensors(EmbeddingOperator& tables, std::span<const Shard> shards,
                                          bool of_state);

/// Copies what the operator reaches of these stored shards, however they were cut, to its tables of the same
/// numbers. Those may have more rows. It needs little memory, and opens the file only if it has any such
/// part.
void read_shards(const std::function<SafetensorsReader()>& open, std::span<const Shard> stored,
                 EmbeddingOperator& tables, bool of_state);

}  // namespace holdall::detail
