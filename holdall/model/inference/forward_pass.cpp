#include "holdall/model/inference/forward_pass.h"

#include <algorithm>

#include "holdall/base/parallel.h"

namespace holdall::detail {
namespace {

// The product's kernel takes rows in sixes.
constexpr std::size_t kPredictionTile = 132;

}  // namespace

std::size_t tile_rows_for(std::size_t examples) {
  return std::max(examples <= 128 ? std::size_t{64} : 128, (examples + kMaxTiles - 1) / kMaxTiles);
}

int threads_for_batch(std::size_t examples) { return examples <= tile_rows_for(1) ? 1 : get_num_threads(); }

std::size_t ForwardPass::look_up() {
  const std::size_t count = batch.size();
  rows.resize(model_.tables.output_size(distinct.bags()));
  scores.resize(count * model_.labels());
  model_.tables.forward(distinct.bags(), rows.span(), lookup);
  tile_rows = tile_rows_for(count);
  if (count != batch.whole_size && count != 0) {
    // A rank's share is seldom a round number, and a last tile of a few rows would cost nearly a whole one.
    const std::size_t tiles = std::max<std::size_t>((count + tile_rows / 2) / tile_rows, 1);
    tile_rows = (count + tiles - 1) / tiles;
  }
  return (count + tile_rows - 1) / tile_rows;
}

void ForwardPass::pool() {
  fields.forward(distinct.fields(rows.data()), model_.parameters.data(), threads_for_batch(batch.size()));
}

Matrix ForwardPass::rows_of(std::size_t tile, float* values, std::size_t columns) const {
  const std::size_t first = tile * tile_rows;
  return {values + first * columns, std::min(tile_rows, batch.size() - first), columns, columns};
}

void ForwardPass::score_tile(std::size_t index, Tile& tile) {
  const Matrix score = rows_of(index, scores.data(), model_.labels());
  tile.rows = score.rows;
  fields.prepare(tile, index * tile_rows);
  model_.network->forward(tile, rows_of(index, batch.quantiles.data(), batch.quantiles.size() / batch.size()),
                          score);
}

std::span<const float> ForwardPass::predict(Examples examples) {
  present_.clear();
  std::ranges::copy_if(examples, std::back_inserter(present_),
                       [](Example example) { return static_cast<bool>(example); });
  batch.assemble(present_, model_.encoder.features);
  distinct.take(batch, model_.encoder.features, true, threads_for_batch(batch.size()));
  // Before, as a file that was cut short cannot be read; after, as one that changed gave wrong rows.
  if (model_.mapped) model_.mapped->check_unchanged();
  look_up();
  if (model_.mapped) model_.mapped->check_unchanged();
  tile_rows = kPredictionTile;
  return predict_again();
}

std::span<const float> ForwardPass::predict_again() {
  const int threads = get_num_threads();
  tiles_.resize(threads);
  pool();
  parallel_for(static_cast<std::int64_t>((batch.size() + tile_rows - 1) / tile_rows), threads,
               [&](std::size_t index, int worker) {
                 score_tile(index, tiles_[worker]);
                 const Matrix its = rows_of(index, scores.data(), model_.labels());
                 for (std::size_t row = 0; row < its.rows; ++row) {
                   for (std::size_t label = 0; label < its.columns; ++label)
                     its[row][label] = model_.objectives[label]->link(its[row][label]);
                 }
               });
  return scores.span();
}

}  // namespace holdall::detail
