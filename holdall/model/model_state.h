// Internal: everything that a model consists of.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/examples/example_reader.h"
#include "holdall/data/examples/example_store.h"
#include "holdall/data/vocabulary/side_files.h"
#include "holdall/embedding/embedding_operator.h"
#include "holdall/model/metrics.h"
#include "holdall/model/network/dense_adam.h"
#include "holdall/model/network/network.h"
#include "holdall/model/report.h"
#include "holdall/model/inference/stored_rows.h"
#include "holdall/model/inference/vocabulary_file.h"
#include "holdall/model/training/rarity.h"

namespace holdall::detail {

/// A prediction is `offset + scale * score`, through a sigmoid for a classifier. So the network starts at
/// the mean label, and learns labels of any size alike.
struct OutputScale {
  double offset = 0;
  double scale = 1;
};

/// The examples that a rank predicts at once.
inline constexpr std::size_t kPredictionBatch = 2048;

/// A batch is cut into at most this many, each with a dense gradient of its own.
inline constexpr std::size_t kMaxTiles = 32;

struct ModelSetup {
  distributed::ProcessGroup group;
  Optimizer optimizer;
  /// Otherwise all weights are zero.
  bool random_start = false;
  bool has_optimizer_state = true;
  /// Otherwise the tables have shapes alone, and nothing can be looked up.
  bool has_weights = true;
  /// The training rows, for the planner.
  std::int64_t rows = 0;
  /// If set, these stand in for the planner's.
  std::vector<Placement> placements;
  /// If set, it makes tables that lie elsewhere.
  std::function<EmbeddingOperator(const std::vector<Table>&, const Optimizer&, const EmbeddingOptions&)>
      make_tables;
};

/// With several ranks each has all of the dense layers and its shards of the tables.
struct ModelState {
  ModelState(Settings its_settings, Encoder its_encoder, OutputScale its_output, const ModelSetup& setup);

  Task task() const { return encoder.schema.label.task.value_or(Task::classification); }
  bool is_export() const { return !row_formats.empty(); }
  float prediction(float score) const;
  /// Makes the encoder ready to encode.
  void unpark();
  /// Null if this rank does not have the texts of the ids.
  const File* id_file() const { return side_files.contains(kIdFile) ? &side_files.at(kIdFile) : nullptr; }

  Settings settings;
  Encoder encoder;
  /// Over all rows that have come one by one, as requests do.
  std::unique_ptr<InputWatch> watch = std::make_unique<InputWatch>(encoder);
  /// If set, the encoder cannot encode.
  std::optional<ParkedVocabularies> parked;
  /// By table; only for a model that is to be trained.
  std::vector<Rarity> rarity;
  OutputScale output;
  distributed::ProcessGroup group;
  /// Empty for one rank.
  std::vector<Placement> placements;
  EmbeddingOperator tables;
  Network network;
  Scratch<float> parameters;
  /// Unset if the model has no optimizer state, for its tables either.
  std::optional<DenseAdam> dense_optimizer;
  TrainReport report;
  /// `model_identity` of the folder that it was loaded from.
  std::string identity;
  SideFiles side_files;
  /// If set, the tables' rows lie in these files.
  std::shared_ptr<const MappedTables> mapped;
  /// By table, for an exported model.
  std::vector<RowFormat> row_formats;

 private:
  EmbeddingOperator make_tables(const ModelSetup& setup);
};

}  // namespace holdall::detail
