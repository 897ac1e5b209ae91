#include "holdall/model/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/model/stopwatch.h"

namespace holdall::detail {

Trainer::Trainer(ModelState& model) : model_(model), pass_(model), adam_(model.parameters.size()) {
  pass_.lookup.set_observed(true);
  for (const TableCoding& table : model.encoder.tables) {
    std::vector<float>& rarity = rarity_.emplace_back();
    for (const std::int64_t count : table.row_counts)
      rarity.push_back(1 / static_cast<float>(std::max<std::int64_t>(count, 1)));
  }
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
    const float* rarity = rarity_[features[feature].table].data();
    const std::int32_t* offsets = &batch.offsets[feature * batch.size() + index * pass_.tile_rows];
    for (std::size_t row = 0; row < pooled.rows; ++row) {
      if (features[feature].type != FeatureType::bag) {
        pulls[row][feature] = strength * rarity[batch.indices[offsets[row]]];
        continue;
      }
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
  for (std::size_t row = 0; row < pooled.rows; ++row) {
    const float* __restrict values = pooled[row];
    float* __restrict gradient = d_pooled[row];
    for (std::size_t feature = 0; feature < features.size(); ++feature) {
      const float pull = pulls[row][feature];
      const std::int64_t dim = tables[features[feature].table].dim;
      for (std::int64_t d = 0; d < dim; ++d) gradient[d] += pull * values[d];
      values += dim;
      gradient += dim;
    }
  }
}

double Trainer::train_tile(std::size_t index, Tile& tile, const StepOptions& options) {
  ExampleBatch& batch = pass_.batch;
  tile.gradients = tile_gradients_[index].resize(model_.parameters.size());
  tile.dropout_key = random_bits(model_.settings.train.seed, 'o', model_.tables.step(), index);
  pass_.score_tile(index, tile);

  const auto [offset, scale] = model_.output;
  double loss = 0;
  for (std::size_t i = index * pass_.tile_rows; i < index * pass_.tile_rows + tile.rows; ++i) {
    double error = 0;
    if (model_.task() == Task::regression) {
      error = pass_.scores[i] - (batch.labels[i] - offset) / scale;
      loss += batch.weights[i] * error * error;
    } else {
      const auto logit = static_cast<float>(offset + pass_.scores[i]);
      const float odds = std::exp(-std::abs(logit));
      error = (logit >= 0 ? 1 : odds) / (1 + odds) - batch.labels[i];
      loss += batch.weights[i] * (std::log1p(odds) + std::max(logit, 0.0F) - logit * batch.labels[i]);
    }
    d_scores_[i] = static_cast<float>(error * batch.weights[i] * options.loss_scale);
  }

  const std::size_t width = pass_.pooled.size() / batch.size();
  model_.network.backward(tile, pass_.rows_of(index, pass_.pooled.data(), width),
                          pass_.rows_of(index, batch.ranks.data(), batch.ranks.size() / batch.size()),
                          pass_.rows_of(index, d_scores_.data(), 1),
                          pass_.rows_of(index, d_pooled_.data(), width));
  if (options.prior > 0) add_prior(index, options.prior);
  return loss;
}

double Trainer::step(ExampleBatch& batch, const StepOptions& options) {
  TimeSplit& time = model_.report.profile.time;
  Stopwatch watch;
  std::swap(batch, pass_.batch);
  const std::size_t tiles = pass_.look_up();
  time.lookup += watch.lap();
  const int threads = get_num_threads();
  workers_.resize(threads);
  if (tile_gradients_.size() < tiles) tile_gradients_.resize(tiles);
  tile_losses_.resize(tiles);
  d_pooled_.resize(pass_.pooled.size());
  d_scores_.resize(pass_.batch.size());
  pulls_.resize(pass_.batch.size() * model_.encoder.features.size());
  parallel_for(static_cast<std::int64_t>(tiles), threads, [&](std::size_t index, int worker) {
    tile_losses_[index] = train_tile(index, workers_[worker], options);
  });
  time.dense += watch.lap();
  model_.tables.backward(pass_.lookup, d_pooled_.span());
  time.update += watch.lap();
  adam_.step(model_.parameters.span(), std::span(tile_gradients_).first(tiles), options.dense);
  time.dense_update += watch.lap();
  ++time.steps;
  return std::accumulate(tile_losses_.begin(), tile_losses_.end(), 0.0);
}

}  // namespace holdall::detail
