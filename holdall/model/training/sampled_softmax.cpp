#include "holdall/model/training/sampled_softmax.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/model/inference/forward_pass.h"

namespace holdall::detail {
namespace {

// Fewer queries would not repay the packing of the negatives for their product.
constexpr std::size_t kLeastTileQueries = 96;
constexpr std::int64_t kItemsOfTask = 256;

// For each of `rows` rows, the bags that use it.
RowBags transposed(const RowBags& bags, std::size_t rows) {
  RowBags result{std::vector<RowBags::Use>(bags.uses.size()), std::vector<std::size_t>(rows + 2)};
  for (const RowBags::Use& use : bags.uses) ++result.offsets[use.row + 2];
  std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
  for (std::uint32_t bag = 0; bag < bags.size(); ++bag) {
    for (const RowBags::Use& use : bags[bag]) result.uses[result.offsets[use.row + 1]++] = {bag, use.factor};
  }
  result.offsets.pop_back();
  return result;
}

}  // namespace

void SampledSoftmax::cut_into_tiles(const RankingBatch& batch) {
  // An even number of tiles keeps two cores equally busy.
  const std::size_t tiles =
      std::clamp<std::size_t>(batch.queries() / kLeastTileQueries / 2 * 2, 2, kMaxTiles);
  tile_starts_.clear();
  for (std::size_t query = 0; query < batch.queries(); ++query) {
    if (batch.places[query] == 0 && query * tiles >= tile_starts_.size() * batch.queries())
      tile_starts_.push_back(query);
  }
  tile_starts_.push_back(batch.queries());
  if (tile_gradients_.size() < tiles) tile_gradients_.resize(tiles);
}

double SampledSoftmax::weigh_targets(const RankingBatch& batch, std::size_t query) {
  const std::span<float> powers(powers_[query], powers_.columns);
  for (const RowBags::Use& hit : batch.hits[batch.windows[query]]) powers[hit.row] = -INFINITY;
  const double rivals = exponentiate(powers, biases_.data());
  double loss = 0;
  double pull = 0;
  for (std::size_t at = d_targets_.offsets[query]; at < d_targets_.offsets[query + 1]; ++at) {
    auto& [item, factor] = d_targets_.uses[at];
    const double own = std::exp(
        static_cast<double>(product_of_rows(queries_[query], items_[item], items_.columns)) - shift_);
    loss += factor * std::log1p(rivals / own);
    pull += factor / (own + rivals);
    factor *= static_cast<float>(-rivals / (own + rivals));
  }
  pulls_[query] = static_cast<float>(pull);
  return loss;
}

double SampledSoftmax::run_tile(const RankingBatch& batch, const Matrix& vectors, std::size_t index,
                                Tile& tile) {
  const std::size_t first = tile_starts_[index];
  tile.rows = tile_starts_[index + 1] - first;
  tile.gradients = tile_gradients_[index].resize(tower_.layout().parameters);
  tile.dropout_keys.clear();
  if (!batch.dropout_keys.empty())
    std::copy_n(&batch.dropout_keys[first], tile.rows, std::back_inserter(tile.dropout_keys));
  const auto places = std::span(batch.places).subspan(first, tile.rows);
  const Matrix queries = queries_.some_rows(first, tile.rows);
  const Matrix powers = powers_.some_rows(first, tile.rows);
  const Matrix gradient = d_inputs_.some_rows(first, tile.rows);
  const Matrix negatives = items_.some_rows(0, powers.columns);

  sum_bags(batch.inputs, first, vectors, queries, Write::replace);
  tower_.forward(tile, places, sharpness_, queries);
  multiply(queries, negatives.t(), powers);
  double loss = 0;
  for (std::size_t query = first; query < first + tile.rows; ++query) loss += weigh_targets(batch, query);
  multiply(powers, negatives, gradient);
  // Scaling the narrow matrices saves a pass over the wide one.
  for (std::size_t query = first; query < first + tile.rows; ++query) {
    const auto pulled = [pull = pulls_[query]](float value) { return pull * value; };
    std::transform(d_inputs_[query], d_inputs_[query] + gradient.columns, d_inputs_[query], pulled);
    std::transform(queries_[query], queries_[query] + gradient.columns, pulled_queries_[query], pulled);
  }
  sum_bags(d_targets_, first, items_, gradient, Write::add);
  tower_.backward(tile, places, sharpness_, queries, gradient);
  return loss;
}

void SampledSoftmax::find_items_gradient(const RankingBatch& batch) {
  const RowBags as_targets = transposed(d_targets_, d_vectors_.rows);
  const RowBags as_inputs = transposed(batch.inputs, d_vectors_.rows);
  parallel_ranges(
      static_cast<std::int64_t>(d_vectors_.rows), kItemsOfTask, [&](std::size_t begin, std::size_t end) {
        const auto count_below = [&](std::size_t limit) { return std::clamp(limit, begin, end) - begin; };
        const std::size_t negatives = queries_.rows == 0 ? 0 : count_below(powers_.columns);
        const Matrix scored = d_vectors_.some_rows(begin, count_below(batch.scored_items));
        if (negatives != 0)
          multiply(powers_.slice(begin, negatives).t(), pulled_queries_,
                   d_vectors_.some_rows(begin, negatives));
        fill(d_vectors_.some_rows(begin + negatives, end - begin - negatives), 0);
        if (scored.rows != 0) {
          sum_bags(as_targets, begin, queries_, scored, Write::add);
          pass_back_through_normalising(items_.some_rows(begin, scored.rows), 1, &item_factors_[begin],
                                        scored, scored, Write::replace);
        }
        sum_bags(as_inputs, begin, d_inputs_, d_vectors_.some_rows(begin, end - begin), Write::add);
      });
}

double SampledSoftmax::differentiate(const RankingBatch& batch, const Matrix& vectors,
                                     std::span<float> parameters) {
  const std::size_t dim = vectors.columns;
  items_ = matrix_in(memory_[0], batch.scored_items, dim);
  queries_ = matrix_in(memory_[1], batch.queries(), dim);
  pulled_queries_ = matrix_in(memory_[2], batch.queries(), dim);
  d_inputs_ = matrix_in(memory_[3], batch.queries(), dim);
  powers_ = matrix_in(memory_[4], batch.queries(), batch.log_weights.size());
  d_vectors_ = {memory_[5].resize(vectors.rows * dim), vectors.rows, dim, dim};
  pulls_.resize(batch.queries());
  item_factors_.resize(batch.scored_items);
  d_targets_ = batch.targets;
  shift_ = sharpness_ / 2;
  biases_ = batch.log_weights;
  for (float& bias : biases_) bias -= shift_;
  parallel_ranges(static_cast<std::int64_t>(items_.rows), kItemsOfTask,
                  [&](std::size_t begin, std::size_t end) {
                    normalise(vectors.some_rows(begin, end - begin), items_.some_rows(begin, end - begin), 1,
                              kUntrainedLength, &item_factors_[begin]);
                  });

  cut_into_tiles(batch);
  const int threads = get_num_threads();
  workers_.resize(threads);
  std::vector<double> losses(tile_starts_.size() - 1);
  parallel_for(std::ssize(losses), threads, [&](std::size_t index, int worker) {
    workers_[worker].parameters = parameters.data();
    losses[index] = run_tile(batch, vectors, index, workers_[worker]);
  });
  find_items_gradient(batch);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace holdall::detail
