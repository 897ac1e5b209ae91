#include "holdall/model/model_state.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/sharding/sharded_tables.h"

namespace holdall::detail {
namespace {

std::vector<Rarity> rarity_of(const Encoder& encoder) {
  std::vector<Rarity> rarity;
  rarity.reserve(encoder.tables.size());
  for (const TableCoding& table : encoder.tables) rarity.emplace_back(table.row_counts);
  return rarity;
}

Network make_network(const Settings& settings, const Encoder& encoder) {
  std::vector<int> widths;
  widths.reserve(encoder.features.size());
  for (const Feature& feature : encoder.features) widths.push_back(encoder.tables[feature.table].width);
  Network network(settings.model, widths, encoder.count_of(FeatureType::number));
  // Training keeps two moments and a gradient for each tile.
  const std::size_t bytes = network.layout().parameters * sizeof(float);
  if (bytes > memory_limit() / (kMaxTiles + 3)) {
    fail("the dense layers would take {}, too much to train on this machine; lower model.hidden or model.dim",
         format_bytes(bytes));
  }
  return network;
}

}  // namespace

ModelState::ModelState(Settings its_settings, Encoder its_encoder, OutputScale its_output,
                       const ModelSetup& setup)
    : settings(std::move(its_settings)),
      encoder(std::move(its_encoder)),
      rarity(setup.random_start ? rarity_of(encoder) : std::vector<Rarity>()),
      output(its_output),
      group(setup.group),
      tables(make_tables(setup)),
      network(make_network(settings, encoder)),
      parameters(network.layout().parameters) {
  if (setup.has_optimizer_state) dense_optimizer.emplace(parameters.size());
  if (!setup.random_start) return;
  network.initialise(parameters.span(), settings.train.seed);
  // If no training row uses row 0, it stays as it starts, and an unseen value should then add nothing.
  for (const HeldShard& shard : tables.shards()) {
    const std::span<std::byte> weights = shard.memory.weights;
    if (shard.first_row == 0) std::ranges::fill(weights.first(weights.size() / shard.rows), std::byte{0});
  }
}

EmbeddingOperator ModelState::make_tables(const ModelSetup& setup) {
  const std::vector<Table> shapes = tables_for(settings, encoder, setup.random_start);
  const EmbeddingOptions options = options_for(settings, encoder);
  if (setup.make_tables) return setup.make_tables(shapes, setup.optimizer, options);
  if (!setup.has_weights) return EmbeddingTables::without_memory(shapes, setup.optimizer, options);
  const Device device = device_for_tables(settings.device);
  if (group.size() == 1) return make_tables_on(device, shapes, setup.optimizer, options);
  PlanOptions wishes;
  on_all_or_none(group, "prepare_tables()", [&] {
    wishes = plan_options_for(settings.sharding, shapes, traffic_for(encoder, setup.rows),
                              batch_size_for(settings.train, setup.rows));
    parked.emplace(encoder, settings.data.temp_dir);
  });
  ShardedEmbeddingTables sharded =
      setup.placements.empty()
          ? ShardedEmbeddingTables(group, shapes, setup.optimizer, options, wishes, device)
          : ShardedEmbeddingTables(group, shapes, setup.optimizer, options, setup.placements, device);
  placements = sharded.placements();
  return sharded;
}

void ModelState::unpark() {
  if (!parked) return;
  or_abort(group, [&] { parked->restore(encoder); });
  parked.reset();
}

float ModelState::prediction(float score) const {
  const double value = output.offset + output.scale * score;
  if (task() == Task::regression) return static_cast<float>(value);
  // A probability of exactly 0 or 1 would make the log loss infinite.
  return std::clamp(static_cast<float>(1 / (1 + std::exp(-value))), 0x1p-23F, 1 - 0x1p-23F);
}

}  // namespace holdall::detail
