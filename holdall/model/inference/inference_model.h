// Internal: the part of a model that predicts.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/example_reader.h"
#include "holdall/data/interactions/histories.h"
#include "holdall/embedding/embedding_operator.h"
#include "holdall/model/inference/model_constants.h"
#include "holdall/model/inference/stored_rows.h"
#include "holdall/model/inference/vocabulary_file.h"
#include "holdall/model/network/network.h"
#include "holdall/model/network/user_tower.h"
#include "holdall/model/objective/objective.h"
#include "holdall/sharding/plan.h"

namespace holdall::detail {

/// How a model's tables are made, and where they lie.
struct TableSetup {
  distributed::ProcessGroup group;
  Optimizer optimizer;
  bool stochastic_rounding = true;
  std::uint64_t seed = 0;
  /// Otherwise all weights are zero.
  bool random_start = false;
  /// Otherwise the tables have shapes alone, and nothing can be looked up.
  bool has_weights = true;
  std::string device = "cpu";
  std::string temp_dir;
  /// These three are for the planner.
  ShardingOptions sharding;
  std::int64_t training_rows = 0;
  std::int64_t batch_size = 0;
  /// If set, these stand in for the planner's.
  std::vector<Placement> placements;
  /// If set, it makes tables that lie elsewhere.
  std::function<EmbeddingOperator(const std::vector<Table>&, const Optimizer&, const EmbeddingOptions&)>
      make_tables;
};

/// With several ranks each has all of the dense layers and its shards of the tables.
struct InferenceModel {
  InferenceModel(ModelOptions its_options, Encoder its_encoder, ModelConstants its_constants,
                 const TableSetup& setup);

  std::size_t labels() const { return objectives.size(); }
  bool is_export() const { return !row_formats.empty(); }
  const NetworkLayout& layout() const { return tower ? tower->layout() : network->layout(); }
  /// Makes the encoder ready to encode.
  void unpark();
  /// Null if this rank does not have the texts of the ids.
  const File* id_file() const { return ids ? &*ids : nullptr; }

  ModelOptions options;
  std::string temp_dir;
  Encoder encoder;
  /// Over all rows that have come one by one, as requests do.
  std::unique_ptr<InputWatch> watch = std::make_unique<InputWatch>(encoder);
  /// If set, the encoder cannot encode.
  std::optional<ParkedVocabularies> parked;
  /// If the encoder has shards, the first rank has the whole vocabularies here, to save them.
  std::optional<File> vocabulary_file;
  std::optional<File> ids;
  ModelConstants constants;
  Objectives objectives;
  distributed::ProcessGroup group;
  /// Over the ranks, or over the parameter servers. Empty for tables in one process.
  std::vector<Placement> placements;
  /// How many parameter servers hold the tables.
  int servers = 0;
  EmbeddingOperator tables;
  /// A recommender has the tower and the histories, and any other model the network.
  std::unique_ptr<const Network> network;
  std::unique_ptr<const UserTower> tower;
  std::shared_ptr<const Histories> histories;
  Scratch<float> parameters;
  /// If set, the tables' rows are as they were stored.
  std::shared_ptr<const MappedTables> mapped;
  /// By table, for an exported model.
  std::vector<RowFormat> row_formats;

 private:
  EmbeddingOperator make_tables(const TableSetup& setup);
};

/// Null for a recommender.
std::unique_ptr<const Network> network_for(const ModelOptions& options, const Encoder& encoder,
                                           NetworkForm form);

}  // namespace holdall::detail
