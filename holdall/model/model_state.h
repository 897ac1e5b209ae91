// Internal: everything that a model consists of, and running it forward.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/examples.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/model/metrics.h"
#include "holdall/model/network.h"
#include "holdall/model/report.h"

namespace holdall::detail {

/// A prediction is `offset + scale * score`, through a sigmoid for a classifier. So the network starts at
/// the mean label, and learns labels of any size alike.
struct OutputScale {
  double offset = 0;
  double scale = 1;
};

struct ModelState {
  /// The tables get `optimizer`; with `random_start` off, all weights are zero.
  ModelState(Settings its_settings, Encoder its_encoder, OutputScale its_output, const Optimizer& optimizer,
             bool random_start);

  Task task() const { return encoder.schema.label.task.value_or(Task::classification); }
  float prediction(float score) const;

  Settings settings;
  Encoder encoder;
  OutputScale output;
  EmbeddingTables tables;
  Network network;
  Scratch<float> parameters;
  TrainReport report;
};

/// Takes batches through a model, in tiles whose size depends on the batch's size alone.
class ForwardPass {
 public:
  /// The tables' monitors do not see it, unless its `lookup` is told otherwise.
  explicit ForwardPass(const ModelState& model) : model_(model) { lookup.set_observed(false); }

  /// Assembles the batch and looks up its rows. Returns the number of tiles.
  std::size_t look_up(std::span<const std::uint32_t* const> examples);
  /// The same for the batch that it holds.
  std::size_t look_up();
  /// Runs the network on one tile.
  void score_tile(std::size_t index, Tile& tile);

  /// Calls `consume(batch, predictions)` for consecutive parts of `examples`.
  void predict(std::span<const std::uint32_t* const> examples,
               const std::function<void(const ExampleBatch&, std::span<const float>)>& consume);

  /// A tile's rows of an array that has `columns` values for each example.
  Matrix rows_of(std::size_t tile, float* values, std::size_t columns) const;

  ExampleBatch batch;
  Lookup lookup;
  Scratch<float> pooled;
  Scratch<float> scores;
  std::size_t tile_rows = 0;

 private:
  const ModelState& model_;
  std::vector<Tile> tiles_;
};

struct Evaluation {
  Metrics metrics;
  HeldOutProfile profile;
};

Evaluation evaluate(const ModelState& model, const ExampleStore& examples);
/// The metrics of always predicting the training rows' mean.
Metrics evaluate_constant(const ModelState& model, const ExampleStore& examples);

}  // namespace holdall::detail
