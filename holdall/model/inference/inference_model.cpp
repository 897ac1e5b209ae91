#include "holdall/model/inference/inference_model.h"

#include <malloc.h>

#include "holdall/distributed/exchange.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/sharding/sharded_tables.h"

namespace holdall::detail {

std::unique_ptr<const Network> network_for(const ModelOptions& options, const Encoder& encoder,
                                           NetworkForm form) {
  if (is_recommender(options.kind)) return nullptr;
  std::vector<int> widths;
  widths.reserve(encoder.features.size());
  for (const Feature& feature : encoder.features) widths.push_back(encoder.tables[feature.table].width);
  return std::make_unique<Network>(options, widths, encoder.count_of(FeatureType::number),
                                   encoder.schema.label_count(), form);
}

InferenceModel::InferenceModel(ModelOptions its_options, Encoder its_encoder, ModelConstants its_constants,
                               const TableSetup& setup)
    : options(std::move(its_options)),
      temp_dir(setup.temp_dir),
      encoder(std::move(its_encoder)),
      constants(std::move(its_constants)),
      group(setup.group),
      tables(make_tables(setup)),
      network(network_for(options, encoder, constants.form)),
      tower(network ? nullptr : std::make_unique<UserTower>(options)),
      parameters(layout().parameters) {
  for (std::size_t label = 0; label < encoder.schema.label_count(); ++label)
    objectives.push_back(
        Objective::of(encoder.schema.label_at(label).task.value_or(Task{}), constants.outputs[label]));
  if (setup.random_start)
    tower ? tower->initialise(parameters.span(), setup.seed)
          : layout().initialise(parameters.span(), setup.seed);
}

EmbeddingOperator InferenceModel::make_tables(const TableSetup& setup) {
  const std::vector<Table> shapes = tables_for(options, encoder, setup.random_start);
  const EmbeddingOptions lookups = options_for(encoder, setup.stochastic_rounding, setup.seed);
  if (setup.make_tables) return setup.make_tables(shapes, setup.optimizer, lookups);
  if (!setup.has_weights) return EmbeddingTables::without_memory(shapes, setup.optimizer, lookups);
  const Device device = device_for_tables(setup.device);
  if (group.size() == 1) return make_tables_on(device, shapes, setup.optimizer, lookups);
  PlanOptions wishes;
  on_all_or_none(group, "prepare_tables()", [&] {
    wishes =
        plan_options_for(setup.sharding, shapes, traffic_for(encoder, setup.training_rows), setup.batch_size);
    if (!encoder.schema.is_recommender()) parked.emplace(encoder, temp_dir);
  });
#ifdef __GLIBC__
  // Tables do not come from the heap, so they could not reuse what reading has freed there.
  malloc_trim(0);
#endif
  ShardedEmbeddingTables sharded =
      setup.placements.empty()
          ? ShardedEmbeddingTables(group, shapes, setup.optimizer, lookups, wishes, device)
          : ShardedEmbeddingTables(group, shapes, setup.optimizer, lookups, setup.placements, device);
  placements = sharded.placements();
  return sharded;
}

void InferenceModel::unpark() {
  if (!parked) return;
  or_abort(group, [&] { parked->restore(encoder); });
  parked.reset();
}

}  // namespace holdall::detail
