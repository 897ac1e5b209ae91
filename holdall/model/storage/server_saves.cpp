#include "holdall/model/storage/server_saves.h"

#include <charconv>

#include "holdall/base/fail.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/dense_table.h"
#include "holdall/model/storage/stored_tensors.h"
#include "holdall/sharding/servers/protocol.h"
#include "holdall/sharding/servers/table_saves.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {
namespace {

constexpr std::array kSavedSets = {"sparse", "dense"};

void read_saved_set(const TableSaves& saves, const std::filesystem::path& checkpoints,
                    EmbeddingOperator& tables) {
  const std::optional<TableSaves::Index> index = saves.read_index();
  int servers = 0;
  if (index) std::from_chars(index->shapes.data(), index->shapes.data() + index->shapes.size(), servers);
  if (!index || servers < 1) fail("{} lacks a save that its {} needs", display(checkpoints), kProgressFile);
  std::vector<Placement> placements;
  for (const Table& table : tables.tables()) placements.push_back(placement_on(servers, table));
  for (const bool of_state : {false, true}) {
    for (int server = 0; server < servers; ++server) {
      read_shards(
          [&] { return SafetensorsReader(saves.files(index->generation) / tensor_file(of_state, server)); },
          stored_shards(tables.tables(), placements, server), tables, of_state);
    }
  }
  tables.set_step(index->step);
}

}  // namespace

void read_server_save(const std::filesystem::path& checkpoints, int epoch, const ModelParts& model) {
  const std::string name = fmt::format("epoch-{}", epoch);
  read_saved_set({checkpoints, kSavedSets[0], name}, checkpoints, model.inference.tables);
  EmbeddingTables dense({dense_table(model.inference.parameters.size())}, {.kind = OptimizerKind::adam});
  read_saved_set({checkpoints, kSavedSets[1], name}, checkpoints, dense);
  read_dense_table(dense, model);
}

void remove_server_saves(const std::filesystem::path& checkpoints) {
  if (!is_marked(checkpoints / kProgressFile, kProgressFormat.name)) return;
  std::error_code ignored;
  for (const char* set : kSavedSets) std::filesystem::remove_all(checkpoints / set, ignored);
  std::filesystem::remove(checkpoints / kProgressFile, ignored);
}

}  // namespace holdall::detail
