// Internal: a recommender's loss on one batch, and its gradient.
#pragma once

#include <span>
#include <vector>

#include "holdall/model/network/user_tower.h"
#include "holdall/model/training/ranking_batch.h"

namespace holdall::detail {

/// A score is the cosine of a query and an item, over the temperature. Each target competes with the batch's
/// negatives, but for those that its user has seen. No result depends on the threads.
class SampledSoftmax {
 public:
  SampledSoftmax(const UserTower& tower, float temperature) : tower_(tower), sharpness_(1 / temperature) {}

  /// Returns the weighted sum of the targets' losses. `vectors` are those that the batch names.
  double differentiate(const RankingBatch& batch, const Matrix& vectors, std::span<float> parameters);

  /// These two are its gradient. The dense one is the sum of these parts.
  const Matrix& d_vectors() const { return d_vectors_; }
  std::span<const Scratch<float>> tile_gradients() const {
    return std::span(tile_gradients_).first(tile_starts_.size() - 1);
  }

 private:
  void cut_into_tiles(const RankingBatch& batch);
  double run_tile(const RankingBatch& batch, const Matrix& vectors, std::size_t index, Tile& tile);
  /// Returns the query's loss. It sets its pull and the factors of its targets.
  double weigh_targets(const RankingBatch& batch, std::size_t query);
  void find_items_gradient(const RankingBatch& batch);

  const UserTower& tower_;
  float sharpness_;
  std::vector<std::size_t> tile_starts_;
  std::vector<Tile> workers_;
  std::vector<Scratch<float>> tile_gradients_;
  /// Added to the negatives' scores. Less `shift_`, so that no power overflows.
  std::vector<float> biases_;
  float shift_ = 0;
  /// The scored items, normalised, and the factors for that.
  Matrix items_;
  std::vector<float> item_factors_;
  Matrix queries_;
  /// `[queries, negatives]`. A power times its query's pull is the gradient of that score.
  Matrix powers_;
  std::vector<float> pulls_;
  Matrix pulled_queries_;
  /// The batch's targets, with the gradients of their scores as factors.
  RowBags d_targets_;
  Matrix d_inputs_;
  Matrix d_vectors_;
  std::array<Scratch<float>, 6> memory_;
};

}  // namespace holdall::detail
