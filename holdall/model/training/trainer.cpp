#include "holdall/model/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/read_then_write.h"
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
      pass_(model.inference) {}

// The prior is the penalty prior/2 * |row|^2, once per epoch for every row. Spreading it over the row's
// uses gives the effect of decaying whole tables, while a step touches only the rows of its batch.
// For a bag, the pooled embedding stands in for its rows.
void Trainer::find_pulls(std::size_t feature, float prior, std::span<float> pulls) const {
  const DistinctBatch& distinct = pass_.distinct;
  const std::uint32_t* const slots = distinct.slots().of_field(feature);
  std::ranges::fill(pulls, 0.0F);
  read_then_write(
      pass_.batch.size(), [&](std::size_t example) { return slots[example]; },
      [&](std::size_t, std::uint32_t slot) { ++pulls[slot]; });
  const Feature& its = model_.encoder.features[feature];
  const Rarity& rarity = rarity_[its.table];
  const std::span<const std::int32_t> offsets = distinct.offsets_of(feature);
  const std::span<const std::int32_t> ids = distinct.ids();
  if (its.type != FeatureType::bag) {
    for (std::size_t row = 0; row < pulls.size(); ++row) pulls[row] *= prior * rarity[ids[offsets[0] + row]];
    return;
  }
  for (std::size_t row = 0; row < pulls.size(); ++row) {
    float sum = 0;
    float squares = 0;
    for (std::int32_t id = offsets[row]; id < offsets[row + 1]; ++id) {
      sum += rarity[ids[id]];
      squares += distinct.id_weights()[id] * distinct.id_weights()[id];
    }
    pulls[row] *= squares > 1e-12F ? prior * sum / squares : 0;
  }
}

void Trainer::pass_back_to_rows(float prior, int threads) {
  pulls_.resize(std::max<std::size_t>(pulls_.size(), threads));
  pass_.fields.backward(d_rows_.data(), tile_gradients_.front().data(), threads,
                        [&](std::size_t feature, const Matrix& rows, const Matrix& d_rows, int worker) {
                          if (prior == 0) return;
                          float* const pulls = pulls_[worker].resize(rows.rows);
                          find_pulls(feature, prior, {pulls, rows.rows});
                          add_scaled_rows(rows, pulls, d_rows);
                        });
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
  model_.network->backward(
      tile, pass_.rows_of(index, batch.quantiles.data(), batch.quantiles.size() / batch.size()),
      pass_.rows_of(index, d_scores_.data(), labels));
  return loss;
}

void Trainer::offer(ExampleBatch& batch) {
  Stopwatch watch;
  auto& [queued, distinct, lookup] = queue_[offered_++ % queue_.size()];
  std::swap(batch, queued);
  // The limit is on each example's gradient, so the operator must get those before they are added up.
  const bool merges = model_.tables.optimizer().max_gradient == 0;
  distinct.take(queued, model_.encoder.features, merges, threads_for_batch(queued.size()));
  model_.tables.prefetch(distinct.bags(), lookup);
  report_.profile.time.lookup += watch.lap();
}

void Trainer::look_up_oldest() {
  Queued& oldest = queue_[taken_++ % queue_.size()];
  std::swap(oldest.batch, pass_.batch);
  std::swap(oldest.distinct, pass_.distinct);
  std::swap(oldest.lookup, pass_.lookup);
  pass_.lookup.set_observed(true);
  pass_.lookup.show_next_as({pass_.batch.indices, pass_.batch.offsets, pass_.batch.id_weights});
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
  d_rows_.resize(pass_.rows.size());
  d_scores_.resize(pass_.scores.size());
  pass_.pool();
  pass_.fields.make_room_for_gradients();
  parallel_for(static_cast<std::int64_t>(tiles), threads, [&](std::size_t index, int worker) {
    tile_losses_[index] = train_tile(index, workers_[worker], options);
  });
  if (tiles != 0) pass_back_to_rows(options.prior, threads_for_batch(pass_.batch.size()));
  const std::vector<float>& weights = pass_.batch.weights;
  dense_.start(std::span(tile_gradients_).first(tiles),
               {{static_cast<std::int64_t>(pass_.batch.whole_size),
                 std::accumulate(weights.begin(), weights.end(), 0.0),
                 std::accumulate(tile_losses_.begin(), tile_losses_.end(), 0.0)},
                options.pause});
  time.dense += watch.lap();
  model_.tables.backward(pass_.lookup, d_rows_.span());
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
