// Internal: a training run.
#pragma once

#include "holdall/model/train.h"
#include "holdall/model/training/coordinator.h"

namespace holdall::detail {

/// Reads the files, makes the model, runs the epochs, and scores the test rows.
std::shared_ptr<ModelState> run_training(Crew& crew, const TrainFiles& files, const TrainingInputs& inputs,
                                         const Settings& settings, const TrainHandlers& handlers);

/// Leaves the model as it was after its best epoch.
void run_epochs(ModelState& model, Crew& crew, const TrainingData& data, const TrainHandlers& handlers,
                std::optional<float> first_prior);

TrainingInputs inputs_of(const TrainFiles& files);

/// What `train_on` does, with `inputs` in place of the paths to data in `files`.
Model train_on_inputs(const distributed::ProcessGroup& group, const TrainFiles& files,
                      const TrainingInputs& inputs, const Settings& settings, const TrainHandlers& handlers);

}  // namespace holdall::detail
