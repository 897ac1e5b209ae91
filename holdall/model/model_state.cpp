#include "holdall/model/model_state.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/model/calibration.h"
#include "holdall/model/scorer.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kPredictionBatch = 2048;
constexpr std::size_t kMaxTiles = 32;

EmbeddingTables make_tables(const Settings& settings, const Encoder& encoder, const Optimizer& optimizer,
                            bool random_start) {
  // DLRM sees embeddings only through their products, whose gradient vanishes near zero.
  const float init_bound = settings.model.kind == ModelKind::dlrm ? 0.1F : 0.01F;
  std::vector<Table> tables;
  tables.reserve(encoder.tables.size());
  for (const TableCoding& table : encoder.tables) {
    tables.push_back({table.name, table.rows(),
                      static_cast<std::int64_t>(table_dim(settings.model, table.width)),
                      settings.model.precision, random_start ? init_bound : 0});
  }
  EmbeddingOptions options{.stochastic_rounding = settings.sparse.stochastic_rounding,
                           .seed = static_cast<std::uint64_t>(settings.train.seed)};
  for (const Feature& feature : encoder.features) options.feature_tables.push_back(feature.table);
  return EmbeddingTables(std::move(tables), optimizer, std::move(options));
}

Network make_network(const Settings& settings, const Encoder& encoder) {
  std::vector<int> widths;
  widths.reserve(encoder.features.size());
  for (const Feature& feature : encoder.features) widths.push_back(encoder.tables[feature.table].width);
  Network network(settings.model, widths, encoder.count_of(FeatureType::number));
  // Training keeps two moments and a gradient for each tile.
  const std::size_t bytes = network.layout().parameters * sizeof(float);
  if (bytes > memory_limit() / (kMaxTiles + 3)) {
    fail("the dense layers would take {}, too much to train on this machine; lower model.hidden or model.dim",
         format_bytes(bytes));
  }
  return network;
}

class UsedRows {
 public:
  explicit UsedRows(const Encoder& encoder) : features_(encoder.features) {
    for (const TableCoding& table : encoder.tables) bits_.emplace_back(table.rows() / 64 + 1);
  }

  void add(const ExampleBatch& batch) {
    for (std::size_t feature = 0; feature < features_.size(); ++feature) {
      std::uint64_t* bits = bits_[features_[feature].table].data();
      const std::int32_t end = batch.offsets[(feature + 1) * batch.size()];
      for (std::int32_t i = batch.offsets[feature * batch.size()]; i < end; ++i)
        bits[batch.indices[i] >> 6] |= std::uint64_t{1} << (batch.indices[i] & 63);
    }
  }

  std::vector<std::int64_t> counts() const {
    std::vector<std::int64_t> by_table(bits_.size());
    for (std::size_t table = 0; table < bits_.size(); ++table) {
      for (const std::uint64_t word : bits_[table]) by_table[table] += std::popcount(word);
    }
    return by_table;
  }

 private:
  std::span<const Feature> features_;
  std::vector<std::vector<std::uint64_t>> bits_;
};

}  // namespace

ModelState::ModelState(Settings its_settings, Encoder its_encoder, OutputScale its_output,
                       const Optimizer& optimizer, bool random_start)
    : settings(std::move(its_settings)),
      encoder(std::move(its_encoder)),
      output(its_output),
      tables(make_tables(settings, encoder, optimizer, random_start)),
      network(make_network(settings, encoder)),
      parameters(network.layout().parameters) {
  if (!random_start) return;
  network.initialise(parameters.span(), settings.train.seed);
  // If no training row uses row 0, it stays as it starts, and an unseen value should then add nothing.
  for (std::size_t table = 0; table < encoder.tables.size(); ++table) {
    tables.write_rows(table, 0, std::vector<float>(tables.tables()[table].dim));
  }
}

float ModelState::prediction(float score) const {
  const double value = output.offset + output.scale * score;
  if (task() == Task::regression) return static_cast<float>(value);
  // A probability of exactly 0 or 1 would make the log loss infinite.
  return std::clamp(static_cast<float>(1 / (1 + std::exp(-value))), 0x1p-23F, 1 - 0x1p-23F);
}

std::size_t ForwardPass::look_up(std::span<const std::uint32_t* const> examples) {
  batch.assemble(examples, model_.encoder.features);
  return look_up();
}

std::size_t ForwardPass::look_up() {
  const std::size_t count = batch.size();
  pooled.resize(count * model_.tables.output_dim());
  scores.resize(count);
  model_.tables.forward({batch.indices, batch.offsets, batch.id_weights}, pooled.span(), lookup);
  tile_rows = std::max(count <= 128 ? std::size_t{64} : 128, (count + kMaxTiles - 1) / kMaxTiles);
  return (count + tile_rows - 1) / tile_rows;
}

Matrix ForwardPass::rows_of(std::size_t tile, float* values, std::size_t columns) const {
  const std::size_t first = tile * tile_rows;
  return {values + first * columns, std::min(tile_rows, batch.size() - first), columns, columns};
}

void ForwardPass::score_tile(std::size_t index, Tile& tile) {
  const Matrix score = rows_of(index, scores.data(), 1);
  tile.rows = score.rows;
  tile.parameters = model_.parameters.data();
  model_.network.forward(tile, rows_of(index, pooled.data(), pooled.size() / batch.size()),
                         rows_of(index, batch.ranks.data(), batch.ranks.size() / batch.size()), score);
}

void ForwardPass::predict(std::span<const std::uint32_t* const> examples,
                          const std::function<void(const ExampleBatch&, std::span<const float>)>& consume) {
  const int threads = get_num_threads();
  tiles_.resize(threads);
  for (std::size_t first = 0; first < examples.size(); first += kPredictionBatch) {
    const std::size_t tiles =
        look_up(examples.subspan(first, std::min(kPredictionBatch, examples.size() - first)));
    parallel_for(static_cast<std::int64_t>(tiles), threads, [&](std::size_t index, int worker) {
      score_tile(index, tiles_[worker]);
      for (float& score : scores.span().subspan(index * tile_rows, tiles_[worker].rows))
        score = model_.prediction(score);
    });
    consume(batch, scores.span());
  }
}

Metrics evaluate_constant(const ModelState& model, const ExampleStore& examples) {
  Scorer scorer(model.task());
  const float mean = model.prediction(0);
  ExampleStream stream(examples);
  for (auto some = stream.next(kPredictionBatch); !some.empty(); some = stream.next(kPredictionBatch)) {
    for (const std::uint32_t* example : some)
      scorer.add(mean, example_label(example), example_weight(example));
  }
  return scorer.finish();
}

Evaluation evaluate(const ModelState& model, const ExampleStore& examples) {
  Scorer scorer(model.task());
  Calibration calibration;
  UsedRows used(model.encoder);
  const auto score_of = [&](double prediction) {
    const bool is_regression = model.task() == Task::regression;
    return ((is_regression ? prediction : std::log(prediction / (1 - prediction))) - model.output.offset) /
           model.output.scale;
  };
  ForwardPass pass(model);
  ExampleStream stream(examples);
  for (auto some = stream.next(kPredictionBatch); !some.empty(); some = stream.next(kPredictionBatch)) {
    pass.predict(some, [&](const ExampleBatch& batch, std::span<const float> predictions) {
      used.add(batch);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        scorer.add(predictions[i], batch.labels[i], batch.weights[i]);
        calibration.add(score_of(predictions[i]), predictions[i], batch.labels[i], batch.weights[i]);
      }
    });
  }
  return {scorer.finish(), {calibration.finish(), used.counts()}};
}

}  // namespace holdall::detail
