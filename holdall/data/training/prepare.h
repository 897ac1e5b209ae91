// Internal: from the training input to examples on disk.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/example_store.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/options.h"
#include "holdall/data/progress.h"
#include "holdall/data/vocabulary/side_files.h"

namespace holdall::detail {

struct TrainingInputs {
  Inputs train;
  /// Without any, `data.holdout` of the training rows are held back.
  Inputs valid;
  Inputs test;
};

/// How an interrupted run has read its rows. To go on, it must read them so again.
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
  /// An earlier model's encoder, which training takes away. Its schema and bins stay, and its vocabularies
  /// grow.
  Encoder* base = nullptr;
  const SideFiles* base_files = nullptr;
  std::optional<ResumedReading> resumed;

  /// Null if there is none.
  const File* base_file(std::string_view name) const {
    return base_files != nullptr && base_files->contains(name) ? &base_files->at(name) : nullptr;
  }
};

/// Of the rows that are trained on, with labels as the encoder gives them.
struct LabelMoments {
  double mean = 0;
  double deviation = 1;
  double mean_weight = 1;
};

struct TrainingData {
  Encoder encoder;
  LabelMoments labels;
  ExampleStore train;
  /// The validation input's rows, or else those that are held back.
  ExampleStore valid;
  ExampleStore test;
  Notes notes;
  SideFiles side_files;
};

/// A collective. It parses the input once. Vocabularies and bins come from the rows that are trained on.
TrainingData prepare_training(const TrainingInputs& inputs, const PrepareOptions& options);

}  // namespace holdall::detail
