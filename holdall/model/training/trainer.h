// Internal: one step of training.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/storage/checkpoint_store.h"
#include "holdall/model/training/rarity.h"

namespace holdall::detail {

/// What a rank wishes for after a step. It travels with the gradient, as all ranks must act on it together.
enum class Pause : std::uint8_t { none, checkpoint, stop };

struct StepOptions {
  /// Turns an example's weighted loss into its share of the batch's mean loss.
  float loss_scale = 1;
  float prior = 0;
  DenseOptions dense;
  Pause pause = Pause::none;
};

/// Of a step's examples on all ranks.
struct StepResult : StepSums {
  /// The strongest wish of any rank.
  Pause pause = Pause::none;
};

/// Dense layers that lie elsewhere, and are updated there.
class SharedDenseLayers {
 public:
  virtual ~SharedDenseLayers() = default;

  virtual void fetch(std::span<float> parameters) = 0;
  virtual void update(std::span<const float> gradient) = 0;
};

class Trainer {
 public:
  /// `rarity` is by table, and `seed` decides the dropout.
  Trainer(const ModelParts& model, std::span<const Rarity> rarity, std::uint64_t seed);

  /// Null leaves them with the model.
  void share_dense_layers(SharedDenseLayers* layers) { shared_dense_ = layers; }

  /// Queues a batch, and leaves an earlier one in its place. Queueing the next one before a step lets its
  /// ids travel during that step. It holds two at most.
  void offer(ExampleBatch& batch);
  bool has_batch() const { return offered_ != taken_ || ready_tiles_; }
  /// Trains on the oldest batch, and adds its times to the model's profile.
  StepResult step(const StepOptions& options);

 private:
  struct Queued {
    ExampleBatch batch;
    Lookup lookup;
  };

  void look_up_oldest();
  /// Into `sums_`.
  void sum_tiles(std::span<const Scratch<float>> tile_gradients);
  /// That and the step's result, over the ranks.
  distributed::Work start_summing(const StepResult& own);
  double train_tile(std::size_t index, Tile& tile, const StepOptions& options);
  void add_prior(std::size_t index, float strength);

  InferenceModel& model_;
  std::optional<DenseAdam>& dense_optimizer_;
  TrainReport& report_;
  std::span<const Rarity> rarity_;
  std::uint64_t seed_;
  SharedDenseLayers* shared_dense_ = nullptr;
  ForwardPass pass_;
  std::array<Queued, 2> queue_;
  std::size_t offered_ = 0;
  std::size_t taken_ = 0;
  /// Set if `pass_` holds a batch that is looked up and not yet trained on.
  std::optional<std::size_t> ready_tiles_;
  /// The dense gradient, then the weight, the loss, and a count for each kind of pause. The sum over the
  /// ranks owns it too.
  std::shared_ptr<Scratch<float>> sums_ = std::make_shared<Scratch<float>>();
  std::vector<Tile> workers_;
  std::vector<Scratch<float>> tile_gradients_;
  std::vector<double> tile_losses_;
  Scratch<float> d_pooled_;
  Scratch<float> d_scores_;
  Scratch<float> pulls_;
};

}  // namespace holdall::detail
