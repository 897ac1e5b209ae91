// Internal: one step of training on labels.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/training/dense_update.h"
#include "holdall/model/training/learner.h"
#include "holdall/model/training/rarity.h"

namespace holdall::detail {

struct StepOptions {
  /// By label, what turns an example's weighted loss into its share of the batch's mean loss.
  std::vector<float> loss_scales;
  float prior = 0;
  DenseOptions dense;
  Pause pause = Pause::none;
};

class Trainer {
 public:
  /// `rarity` is by table. A null `shared` leaves the dense layers with the model.
  Trainer(const ModelParts& model, std::span<const Rarity> rarity, const LearnerOptions& options,
          SharedDenseLayers* shared);

  /// Queues a batch, and leaves an earlier one in its place. Queueing the next one before a step lets its
  /// ids travel during that step. It holds two at most.
  void offer(ExampleBatch& batch);
  bool has_batch() const { return offered_ != taken_ || ready_tiles_; }
  /// Trains on the oldest batch, and adds its times to the model's profile.
  StepResult step(const StepOptions& options);

 private:
  struct Queued {
    ExampleBatch batch;
    DistinctBatch distinct;
    Lookup lookup;
  };

  void look_up_oldest();
  double train_tile(std::size_t index, Tile& tile, const StepOptions& options);
  void pass_back_to_rows(float prior, int threads);
  void find_pulls(std::size_t feature, float prior, std::span<float> pulls) const;

  InferenceModel& model_;
  DenseUpdate dense_;
  TrainReport& report_;
  std::span<const Rarity> rarity_;
  std::uint64_t seed_;
  int warmup_steps_;
  /// The tables', once it has warmed up.
  float learning_rate_;
  ForwardPass pass_;
  std::array<Queued, 2> queue_;
  std::size_t offered_ = 0;
  std::size_t taken_ = 0;
  /// Set if `pass_` holds a batch that is looked up and not yet trained on.
  std::optional<std::size_t> ready_tiles_;
  std::vector<Tile> workers_;
  std::vector<Scratch<float>> tile_gradients_;
  std::vector<double> tile_losses_;
  Scratch<float> d_rows_;
  Scratch<float> d_scores_;
  /// By thread.
  std::vector<Scratch<float>> pulls_;
};

}  // namespace holdall::detail
