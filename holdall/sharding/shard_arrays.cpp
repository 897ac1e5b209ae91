#include "holdall/sharding/shard_arrays.h"

#include <fmt/core.h>

#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

std::vector<ShardArray> shard_arrays(const std::string& table, Precision precision, OptimizerKind optimizer,
                                     const Shard& shard, bool of_state) {
  const char* dtype = std::array{"F32", "F16", "BF16"}.at(static_cast<std::size_t>(precision));
  if (!of_state)
    return {{TableArray::weights,
             {table_tensor(table, "weight"), dtype, {shard.rows, shard.columns}},
             bytes_per_value(precision)}};
  std::vector<ShardArray> arrays;
  for (const std::size_t floats : state_dims(optimizer, 2)) {
    if (floats == 0) break;
    arrays.push_back({static_cast<TableArray>(1 + arrays.size()),
                      {table_tensor(table, kStateNames.at(arrays.size())), "F32", {shard.rows}},
                      sizeof(float),
                      floats == 2});
    if (floats == 2) arrays.back().info.shape.push_back(shard.columns);
  }
  return arrays;
}

std::string tensor_file(bool holds_state, std::optional<int> rank) {
  return fmt::format("{}{}.safetensors", holds_state ? "optimizer" : "weights",
                     rank ? fmt::format("-{}", *rank) : "");
}

}  // namespace holdall::detail
