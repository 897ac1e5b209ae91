// Internal: the end of a step: summing the dense gradient over tiles and ranks, and applying it.
#pragma once

#include <memory>
#include <span>

#include "holdall/model/storage/checkpoint_store.h"

namespace holdall::detail {

/// What a rank wishes for after a step. It travels with the gradient, as all ranks must act on it together.
enum class Pause : std::uint8_t { none, checkpoint, stop };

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

class DenseUpdate {
 public:
  /// With a null `shared`, the layers are the model's own.
  DenseUpdate(const ModelParts& model, SharedDenseLayers* shared)
      : model_(model.inference), optimizer_(model.training.dense_optimizer), shared_(shared) {}

  /// Before a step uses the layers.
  void fetch() const;
  /// The sum over the ranks goes on beside whatever comes before `finish`. The gradients must last until
  /// then.
  void start(std::span<const Scratch<float>> tile_gradients, const StepResult& own);
  StepResult finish(const DenseOptions& options);

 private:
  InferenceModel& model_;
  std::optional<DenseAdam>& optimizer_;
  SharedDenseLayers* shared_;
  GradientParts gradient_;
  StepResult own_;
  distributed::Work summing_;
  /// The dense gradient, then the weight, the loss, and a count for each kind of pause. The sum over the
  /// ranks owns it too.
  std::shared_ptr<Scratch<float>> sums_ = std::make_shared<Scratch<float>>();
};

}  // namespace holdall::detail
