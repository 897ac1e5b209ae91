// Internal: scoring a model on stored examples, over all of its ranks.
#pragma once

#include "holdall/data/examples/example_store.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/report.h"

namespace holdall::detail {

struct Evaluation {
  Metrics metrics;
  HeldOutProfile profile;
};

/// Stores that are scored as one.
using Stores = std::vector<const ExampleStore*>;

/// With `has_groups`, the examples have the keys of a group column.
Evaluation evaluate(const InferenceModel& model, const Stores& stores, bool has_groups = false);

/// Whose mean label a constant predicts.
enum class MeanOf : std::uint8_t { training_rows, these_rows };
/// The metrics of one prediction for all rows.
Metrics evaluate_constant(const InferenceModel& model, const Stores& stores, MeanOf rows);

}  // namespace holdall::detail
