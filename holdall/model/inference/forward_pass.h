// Internal: running a model forward.
#pragma once

#include <span>
#include <vector>

#include "holdall/model/inference/distinct_batch.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/network/field_pass.h"

namespace holdall::detail {

/// The examples that a rank predicts at once.
inline constexpr std::size_t kPredictionBatch = 2048;
/// A batch is cut into at most this many, each with a dense gradient of its own.
inline constexpr std::size_t kMaxTiles = 32;

/// The examples in each tile of a batch that one process has whole.
std::size_t tile_rows_for(std::size_t examples);

/// A batch of one tile is not worth waking other threads for.
int threads_for_batch(std::size_t examples);

/// Takes batches through a model, in tiles whose size depends on the batch's size alone.
class ForwardPass {
 public:
  /// The tables' monitors do not see it, unless its `lookup` is told otherwise.
  explicit ForwardPass(const InferenceModel& model) : fields(*model.network), model_(model) {
    lookup.set_observed(false);
  }

  /// Looks up the rows of `distinct`, which is that of `batch`. Returns the number of tiles.
  std::size_t look_up();
  /// After that, pools each example's terms with the dense layers as they are now.
  void pool();
  /// After that, runs the rest of the network on one tile.
  void score_tile(std::size_t index, Tile& tile);

  /// Assembles the examples that are not null into `batch`. No prediction depends on the other rows.
  /// The predictions are `[examples, labels]`, and last until the next call.
  std::span<const float> predict(Examples examples);
  /// After that, for the slots of `distinct` and the batch's quantiles as they are now.
  std::span<const float> predict_again();

  /// A tile's rows of an array that has `columns` values for each example.
  Matrix rows_of(std::size_t tile, float* values, std::size_t columns) const;

  ExampleBatch batch;
  DistinctBatch distinct;
  Lookup lookup;
  /// The rows of `distinct`.
  Scratch<float> rows;
  FieldPass fields;
  Scratch<float> scores;
  std::size_t tile_rows = 0;

 private:
  const InferenceModel& model_;
  std::vector<Tile> tiles_;
  std::vector<Example> present_;
};

}  // namespace holdall::detail
