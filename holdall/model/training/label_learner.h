// Internal: learning each row's label.
#pragma once

#include <memory>

#include "holdall/data/training/prepare.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/model/training/learner.h"
#include "holdall/model/training/rarity.h"

namespace holdall::detail {

/// `rarity` is by table. The model, the data and the coordinator must outlive the result.
std::unique_ptr<Learner> make_label_learner(const ModelParts& model, const TrainingData& data,
                                            std::vector<Rarity> rarity, Coordinator& coordinator,
                                            const LearnerOptions& options);

}  // namespace holdall::detail
