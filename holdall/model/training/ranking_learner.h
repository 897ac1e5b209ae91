// Internal: learning which items each user takes.
#pragma once

#include <memory>

#include "holdall/data/interactions/interaction_data.h"
#include "holdall/model/training/learner.h"

namespace holdall::detail {

/// The model and the data must outlive the result. Every rank has all of the data, and takes its part of each
/// batch.
std::unique_ptr<Learner> make_ranking_learner(const ModelParts& model, const InteractionData& data,
                                              const LearnerOptions& options);

}  // namespace holdall::detail
