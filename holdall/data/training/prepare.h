// Internal: from the training input to examples on disk.
#pragma once

#include <memory>
#include <optional>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/example_store.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/interactions/interaction_data.h"
#include "holdall/data/options.h"
#include "holdall/data/progress.h"
#include "holdall/data/vocabulary/auxiliary_files.h"

namespace holdall::detail {

struct TrainingInputs {
  Inputs train;
  /// Without any, `data.holdout` of the training rows are held back.
  Inputs valid;
  Inputs test;
  /// With an earlier model, each replaces one of its side files.
  std::vector<JoinInput> joins;
};

/// How an interrupted run of an earlier release has read its rows. To go on, it must read them so again.
struct ResumedReading {
  /// Unset for a save that does not hold it, which is one from before schemas had normalisations.
  std::optional<Schema> schema;
};

struct PrepareOptions {
  const ReadOptions& read;
  const DataOptions& data;
  std::span<const ColumnOptions> columns;
  std::uint64_t seed = 0;
  const ProgressHandler& progress;
  /// They split the rows, and all get the same encoder.
  Ranks ranks{};
  /// Whether to gather what a later run needs: the rows' checksums, the counts of the ids that wait for a
  /// row, and with `data.keep_ids` the rows that are held back.
  bool looks_ahead = false;
  /// An earlier model's encoder, which training takes away. Its bins stay, and its vocabularies and its
  /// columns grow.
  Encoder* base = nullptr;
  const AuxiliaryFiles* base_files = nullptr;
  std::optional<ResumedReading> resumed;
  /// What an earlier recommender's users have seen, which the new rows add to.
  const Histories* base_histories = nullptr;

  /// Null if there is none.
  const File* base_file(std::string_view name) const {
    return base_files == nullptr ? nullptr : find_file(*base_files, name);
  }
};

/// Of the rows that are trained on, with labels as the encoder gives them.
struct LabelMoments {
  double mean = 0;
  double deviation = 1;
};

/// The examples that are not trained on.
struct HeldOut {
  explicit HeldOut(const std::string& temp_dir, std::size_t memory_bytes = 0)
      : valid(temp_dir, memory_bytes), earlier(temp_dir), test(temp_dir) {}

  std::int64_t validation_rows() const { return valid.size() + earlier.size(); }

  /// The validation input's rows, or else those that are held back.
  ExampleStore valid;
  /// Those that earlier runs held back. They validate too.
  ExampleStore earlier;
  ExampleStore test;
};

struct TrainingData {
  Encoder encoder;
  /// By label.
  std::vector<LabelMoments> labels;
  ExampleStore train;
  HeldOut held_out;
  /// For a run from an earlier model, the same rows as that model sees them: without the new ids and columns.
  std::optional<HeldOut> held_out_at_start;
  double mean_weight = 1;
  /// Whether the examples have the keys of `data.group`.
  bool has_groups = false;
  /// How many of the rows in `train` earlier runs held back.
  std::int64_t due_rows = 0;
  bool is_held_back_by_time = false;
  Notes notes;
  AuxiliaryFiles auxiliary_files;
  /// For whoever saves a model whose encoder has shards: the whole vocabularies. `Preparation` leaves it
  /// empty.
  std::optional<File> vocabulary_file;
  /// Set for a recommender, whose stores of examples stay empty.
  std::shared_ptr<const InteractionData> interactions;

  std::int64_t rows() const { return interactions ? interactions->trained.positives() : train.size(); }
  std::int64_t validation_rows() const {
    return interactions ? interactions->valid.rows() : held_out.validation_rows();
  }
};

/// Its methods are collectives. It parses each input once.
class Preparation {
 public:
  /// Reads the training and the validation rows.
  Preparation(const TrainingInputs& inputs, const PrepareOptions& options);
  ~Preparation();

  /// These go by the rows' cells, and not by their order or the encoder. The second is empty without
  /// validation input.
  std::string rows_checksum() const;
  std::string valid_checksum() const;

  /// Vocabularies and bins come from the rows that are trained on. Without `heeds_earlier_rows`, those
  /// include all that earlier runs held back. It can be called once.
  TrainingData finish(bool heeds_earlier_rows = true);

 private:
  class Steps;
  std::unique_ptr<Steps> steps_;
};

inline TrainingData prepare_training(const TrainingInputs& inputs, const PrepareOptions& options) {
  return Preparation(inputs, options).finish();
}

}  // namespace holdall::detail
