#include "holdall/model/training/first_weights.h"

#include <algorithm>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/embedding/fresh_rows.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/model/network/growth.h"

namespace holdall::detail {
namespace {

FeaturePlaces places_in(const Encoder& later, const StartingModel& start) {
  // A feature goes by its column and its table. Its places are among all features, and among the numbers.
  std::map<std::pair<std::size_t, std::string>, std::pair<std::size_t, std::size_t>> by_name;
  std::size_t numbers = 0;
  for (std::size_t field = 0; field < later.features.size(); ++field) {
    const Feature& feature = later.features[field];
    by_name[{feature.column, later.tables[feature.table].name}] = {field, numbers};
    if (feature.type == FeatureType::number) ++numbers;
  }
  FeaturePlaces places;
  for (const Feature& feature : start.features) {
    const auto [field, number] = by_name.at({feature.column, start.tables[feature.table].name});
    places.fields.push_back(field);
    if (feature.type == FeatureType::number) places.numbers.push_back(number);
  }
  return places;
}

// `rows` are counted as if the chunk began the shard.
void restart_rows(const EmbeddingOperator& tables, const TableChunks& chunks, const Chunk& chunk,
                  std::span<const FreshRow> rows) {
  const Shard& shard = chunks.shards()[chunk.shard];
  const Table& table = tables.tables()[shard.table];
  const std::size_t row_bytes = chunks.row_bytes(chunk.shard, chunk.array);
  chunks.change(chunk, [&](std::span<std::byte> bytes) {
    if (chunk.array == TableArray::weights)
      return start_rows({shard, {.weights = bytes}}, table.precision, rows, tables.options().seed,
                        table.init_bound);
    for (const FreshRow& fresh : rows)
      std::ranges::fill(bytes.subspan(fresh.row / shard.row_step * row_bytes, row_bytes), std::byte{0});
  });
}

}  // namespace

StartingModel::StartingModel(StoredModel its_stored, const ModelOptions& options)
    : stored(std::move(its_stored)),
      encoder(stored.encoder()),
      auxiliary_files(stored.auxiliary_files(true)),
      features(encoder.features),
      tables(tables_for(options, encoder, false)),
      network(network_for(options, encoder, stored.manifest().constants.form)),
      histories(stored.histories(encoder)) {}

void clear_unknown_rows(EmbeddingOperator& tables) {
  const TableChunks chunks = tables.chunks();
  for (std::size_t shard = 0; shard < chunks.shards().size(); ++shard) {
    if (chunks.shards()[shard].first_row == 0)
      chunks.write({.shard = shard, .rows = 1},
                   std::vector<std::byte>(chunks.row_bytes(shard, TableArray::weights)));
  }
}

void fill_from(const StartingModel& start, const ModelParts& model) {
  InferenceModel& inference = model.inference;
  if (StoredModel(start.stored.folder()).identity() != start.stored.identity())
    fail("{} was replaced while the data was read", display(start.stored.folder()));
  start.stored.read_tables(start.tables, inference.tables, true);
  std::optional<DenseAdam>& own = model.training.dense_optimizer;
  if (inference.tower)
    return start.stored.read_dense(inference.layout(), inference.parameters.span(), own ? &*own : nullptr);

  const Scratch<float> parameters(start.network->layout().parameters);
  DenseAdam optimizer(parameters.size());
  start.stored.read_dense(start.network->layout(), parameters.span(), &optimizer);
  const FeaturePlaces places = places_in(inference.encoder, start);
  carry_over(*start.network, parameters.span(), places, *inference.network, inference.parameters.span());
  if (!own) return;
  for (std::size_t slot = 0; slot < optimizer.moments.size(); ++slot)
    carry_over(*start.network, optimizer.moments[slot].span(), places, *inference.network,
               own->moments[slot].span());
  own->steps = optimizer.steps;
}

void restart_reused_rows(InferenceModel& model) {
  const TableChunks chunks = model.tables.chunks();
  for (std::size_t index = 0; index < chunks.shards().size(); ++index) {
    const Shard& shard = chunks.shards()[index];
    std::vector<std::uint32_t> reused = model.encoder.tables[shard.table].reused_rows;
    std::erase_if(reused, [&](std::uint32_t row) { return row % shard.row_step != shard.first_row; });
    std::ranges::sort(reused);
    for (const TableArray array : {TableArray::weights, TableArray::momentum1, TableArray::momentum2}) {
      auto next = reused.begin();
      for (const Chunk& chunk : chunks.cut(index, array)) {
        std::vector<FreshRow> rows;
        for (; next != reused.end() && *next / shard.row_step < chunk.first_row + chunk.rows; ++next)
          rows.push_back({*next, static_cast<std::int32_t>(*next - chunk.first_row * shard.row_step)});
        if (!rows.empty()) restart_rows(model.tables, chunks, chunk, rows);
      }
    }
  }
}

}  // namespace holdall::detail
