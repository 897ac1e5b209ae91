// Internal: from training files to examples on disk.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/example_store.h"
#include "holdall/data/options.h"
#include "holdall/data/progress.h"
#include "holdall/data/vocabulary/side_files.h"

namespace holdall::detail {

struct PrepareOptions {
  const ReadOptions& read;
  const DataOptions& data;
  std::span<const ColumnOptions> columns;
  std::uint64_t seed = 0;
  /// Hold back `data.holdout` of the rows.
  bool hold_back = false;
  const ProgressHandler& progress;
  /// With several ranks the functions below are collectives. They split the rows, and give all the same
  /// encoder.
  distributed::ProcessGroup group;
  /// An earlier model's encoder, which training takes away. Its schema and bins stay, and its vocabularies
  /// grow.
  Encoder* base = nullptr;
  const SideFiles* base_files = nullptr;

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
  ExampleStore held_back;
  /// What the user should know of how the columns are read.
  std::vector<std::string> notes;
  SideFiles side_files;
};

/// Parses the files once. Vocabularies and bins come from the rows that are not held back.
TrainingData prepare_training(const Paths& paths, const PrepareOptions& options);

/// Labelled files as examples for an encoder that is already fitted.
ExampleStore prepare_evaluation(const Paths& paths, const Encoder& encoder, const PrepareOptions& options);

}  // namespace holdall::detail
