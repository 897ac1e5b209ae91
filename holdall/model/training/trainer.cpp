#include "holdall/model/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/model/training/stopwatch.h"

namespace holdall::detail {

Trainer::Trainer(const ModelParts& model, std::span<const Rarity> rarity, const LearnerOptions& options,
                 SharedDenseLayers* shared)
    : model_(model.inference),
      dense_(model, shared),
      report_(model.report),
      rarity_(rarity),
      seed_(options.seed),
      warmup_steps_(options.warmup_steps),
      learning_rate_(model.inference.tables.optimizer().learning_rate),
      pass_(model.inference) {
  pass_.lookup.set_observed(true);
}

// The prior is the penalty prior/2 * |row|^2, once per epoch for every row. Spreading it over the row's
// uses gives the effect of decaying whole tables, while a step touches only the rows of its batch.
// For a bag, the pooled embedding stands in for its rows.
void Trainer::add_prior(std::size_t index, float strength) {
  const ExampleBatch& batch = pass_.batch;
  const std::vector<Feature>& features = model_.encoder.features;
  const std::size_t width = pass_.pooled.size() / batch.size();
  const Matrix pooled = pass_.rows_of(index, pass_.pooled.data(), width);
  const Matrix d_pooled = pass_.rows_of(index, d_pooled_.data(), width);
  const Matrix pulls = pass_.rows_of(index, pulls_.data(), features.size());
  for (std::size_t feature = 0; feature < features.size(); ++feature) {
    const Rarity& rarity = rarity_[features[feature].table];
    const std::int32_t* offsets = &batch.offsets[feature * batch.size() + index * pass_.tile_rows];
    if (features[feature].type != FeatureType::bag) {
      const std::int32_t* ids = &batch.indices[*offsets];
      // Another core has written them. Without bags, this is where the next feature's are.
      for (std::size_t row = 0; row < pooled.rows; row += kCacheLine / sizeof *ids)
        prefetch_line(batch.indices.data() + std::min(*offsets + batch.size() + row, batch.indices.size()));
      for (std::size_t row = 0; row < pooled.rows; ++row) pulls[row][feature] = strength * rarity[ids[row]];
      continue;
    }
    for (std::size_t row = 0; row < pooled.rows; ++row) {
      float sum = 0;
      float squares = 0;
      for (std::int32_t id = offsets[row]; id < offsets[row + 1]; ++id) {
        sum += rarity[batch.indices[id]];
        squares += batch.id_weights[id] * batch.id_weights[id];
      }
      pulls[row][feature] = squares > 1e-12F ? strength * sum / squares : 0;
    }
  }
  const std::vector<Table>& tables = model_.tables.tables();
  const auto dim_of = [&](std::size_t feature) {
    return static_cast<std::size_t>(tables[features[feature].table].dim);
  };
  for (std::size_t first = 0, column = 0; first < features.size();) {
    FieldRun run{0, dim_of(first)};
    while (first + run.count < features.size() && dim_of(first + run.count) == run.width) ++run.count;
    add_scaled_fields(run, pooled.from(column), pulls.from(first), d_pooled.from(column));
    first += run.count;
    column += run.count * run.width;
  }
}

double Trainer::train_tile(std::size_t index, Tile& tile, const StepOptions& options) {
  ExampleBatch& batch = pass_.batch;
  tile.gradients = tile_gradients_[index].resize(model_.parameters.size());
  // An example's dropout goes by its place in the whole batch, so that the number of ranks changes none.
  const std::uint64_t step_key = random_bits(seed_, 'o', model_.tables.step());
  const std::size_t whole_tile_rows = tile_rows_for(batch.whole_size);
  const std::size_t first = index * pass_.tile_rows;
  tile.dropout_keys.clear();
  for (const std::uint32_t position :
       std::span(batch.positions).subspan(first, std::min(pass_.tile_rows, batch.size() - first)))
    tile.dropout_keys.push_back(
        {add_coordinate(step_key, position / whole_tile_rows), position % whole_tile_rows});
  pass_.score_tile(index, tile);

  const std::size_t labels = model_.labels();
  double loss = 0;
  for (std::size_t label = 0; label < labels; ++label) {
    loss += model_.objectives[label]->differentiate(
        {pass_.scores.span().subspan(first * labels + label),
         std::span(batch.labels).subspan(label * batch.size() + first, tile.rows),
         std::span(batch.weights).subspan(first, tile.rows), labels},
        options.loss_scales[label], d_scores_.span().subspan(first * labels + label));
  }
  const std::size_t width = pass_.pooled.size() / batch.size();
  model_.network->backward(
      tile, pass_.rows_of(index, pass_.pooled.data(), width),
      pass_.rows_of(index, batch.quantiles.data(), batch.quantiles.size() / batch.size()),
      pass_.rows_of(index, d_scores_.data(), labels), pass_.rows_of(index, d_pooled_.data(), width));
  if (options.prior > 0) add_prior(index, options.prior);
  return loss;
}

void Trainer::offer(ExampleBatch& batch) {
  Stopwatch watch;
  auto& [queued, lookup] = queue_[offered_++ % queue_.size()];
  std::swap(batch, queued);
  model_.tables.prefetch({queued.indices, queued.offsets, queued.id_weights}, lookup);
  report_.profile.time.lookup += watch.lap();
}

void Trainer::look_up_oldest() {
  Queued& oldest = queue_[taken_++ % queue_.size()];
  std::swap(oldest.batch, pass_.batch);
  std::swap(oldest.lookup, pass_.lookup);
  // An update has the settings of its lookup.
  const auto step = static_cast<float>(model_.tables.step() + 1);
  model_.tables.set_learning_rate(learning_rate_ *
                                  std::min(1.0F, step / static_cast<float>(warmup_steps_ + 1)));
  ready_tiles_ = pass_.look_up();
}

StepResult Trainer::step(const StepOptions& options) {
  TimeSplit& time = report_.profile.time;
  Stopwatch watch;
  if (!ready_tiles_) look_up_oldest();
  const std::size_t tiles = ready_tiles_.value_or(0);
  ready_tiles_.reset();
  time.lookup += watch.lap();
  dense_.fetch();
  time.dense_update += watch.lap();
  const int threads = get_num_threads();
  workers_.resize(threads);
  if (tile_gradients_.size() < tiles) tile_gradients_.resize(tiles);
  tile_losses_.resize(tiles);
  d_pooled_.resize(pass_.pooled.size());
  d_scores_.resize(pass_.scores.size());
  pulls_.resize(pass_.batch.size() * model_.encoder.features.size());
  parallel_for(static_cast<std::int64_t>(tiles), threads, [&](std::size_t index, int worker) {
    tile_losses_[index] = train_tile(index, workers_[worker], options);
  });
  const std::vector<float>& weights = pass_.batch.weights;
  dense_.start(std::span(tile_gradients_).first(tiles),
               {{static_cast<std::int64_t>(pass_.batch.whole_size),
                 std::accumulate(weights.begin(), weights.end(), 0.0),
                 std::accumulate(tile_losses_.begin(), tile_losses_.end(), 0.0)},
                options.pause});
  time.dense += watch.lap();
  model_.tables.backward(pass_.lookup, d_pooled_.span());
  time.update += watch.lap();
  // The sum over the ranks goes on beside this too.
  if (model_.group.size() > 1 && has_batch()) look_up_oldest();
  time.lookup += watch.lap();
  const StepResult result = dense_.finish(options.dense);
  time.dense_update += watch.lap();
  ++time.steps;
  return result;
}

}  // namespace holdall::detail
