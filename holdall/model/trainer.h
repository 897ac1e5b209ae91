// Internal: one step of training.
#pragma once

#include <span>
#include <vector>

#include "holdall/model/dense_adam.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

struct StepOptions {
  /// Turns an example's weighted loss into its share of the batch's mean loss.
  float loss_scale = 1;
  float prior = 0;
  DenseOptions dense;
};

class Trainer {
 public:
  explicit Trainer(ModelState& model);

  /// Returns the sum of the examples' weighted losses: log loss, or squared error of the scaled label.
  /// It takes the batch, leaves an earlier one in its place, and adds its times to the model's profile.
  double step(ExampleBatch& batch, const StepOptions& options);

 private:
  double train_tile(std::size_t index, Tile& tile, const StepOptions& options);
  void add_prior(std::size_t index, float strength);

  ModelState& model_;
  ForwardPass pass_;
  DenseAdam adam_;
  /// For each table and row, 1 over how often the row occurs.
  std::vector<std::vector<float>> rarity_;
  std::vector<Tile> workers_;
  std::vector<Scratch<float>> tile_gradients_;
  std::vector<double> tile_losses_;
  Scratch<float> d_pooled_;
  Scratch<float> d_scores_;
  Scratch<float> pulls_;
};

}  // namespace holdall::detail
