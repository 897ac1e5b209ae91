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

Evaluation evaluate(const InferenceModel& model, const Stores& stores);
/// The metrics of one prediction for all rows.
Metrics evaluate_constant(const InferenceModel& model, const Stores& stores, float prediction);
/// Weighted.
float mean_label(const distributed::ProcessGroup& group, const ExampleStore& examples);

}  // namespace holdall::detail
