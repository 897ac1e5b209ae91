// Internal: scoring a model on stored examples, over all of its ranks.
#pragma once

#include "holdall/model/model_state.h"

namespace holdall::detail {

struct Evaluation {
  Metrics metrics;
  HeldOutProfile profile;
};

Evaluation evaluate(const ModelState& model, const ExampleStore& examples);
/// The metrics of always predicting the training rows' mean.
Metrics evaluate_constant(const ModelState& model, const ExampleStore& examples);

}  // namespace holdall::detail
