// Internal: a training run.
#pragma once

#include "holdall/model/crew.h"
#include "holdall/model/train.h"

namespace holdall::detail {

/// Reads the files, makes the model, runs the epochs, and scores the test rows.
std::shared_ptr<ModelState> run_training(Crew& crew, const TrainFiles& files, const Settings& settings,
                                         const TrainHandlers& handlers);

/// Leaves the model as it was after its best epoch.
void run_epochs(ModelState& model, Crew& crew, const TrainingData& data, const ExampleStore& valid,
                const TrainHandlers& handlers, std::optional<float> first_prior);

}  // namespace holdall::detail
