// Internal: which columns a model leans on, by permutation.
#pragma once

#include <cstdint>
#include <vector>

#include "holdall/data/progress.h"
#include "holdall/model/inference/evaluation.h"

namespace holdall::detail {

struct Importance {
  /// The most important column is first.
  std::vector<std::vector<ColumnImportance>> by_label;
  std::int64_t rows = 0;
};

/// The columns that a model reads. A side file's key is among them, and is shuffled with all that it brings.
std::size_t count_input_columns(const Encoder& encoder);

/// A collective of the model's ranks, on a random sample of about `most_rows` of their examples.
Importance measure_importance(const InferenceModel& model, const ExampleStore& examples,
                              std::int64_t most_rows, const ProgressHandler& progress = {});

}  // namespace holdall::detail
