#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "holdall/model/model.h"

namespace holdall {

class Observer;

struct TrainFiles {
  Paths train;
  /// For early stopping. Without any, `data.holdout` of the training rows are held back.
  Paths valid;
  /// Scored once, at the end.
  Paths test;
  /// The folder for the finished model, and for checkpoints until then. No other run can use it meanwhile.
  std::optional<std::filesystem::path> out;
  /// Goes on from the checkpoint in `out`, if there is one. If this run has finished there, it does nothing.
  bool resumes = false;
  /// A model to train further, which is the result unless training makes it better. It keeps its bins and
  /// optimizer state, and takes up new values and columns. The settings must fit it, so start from its own.
  /// It may be missing if it is `out`.
  std::optional<std::filesystem::path> init_from;
  /// Side files, whose columns are added to each row by a key. The model keeps them.
  std::vector<JoinFile> join;
};

struct TrainHandlers {
  /// If one of these two throws once the epochs have begun, the run makes a checkpoint before it ends.
  ProgressHandler progress;
  std::function<void(const EpochReport&)> epoch;
  /// These see the operator's training steps, beside those of `Settings::monitor`.
  std::vector<std::shared_ptr<Observer>> monitors;
};

/// Trains a model and returns it as it was after its best epoch; `Model::report` tells how the run went.
/// The same files and settings give the same model on any number of threads.
Model train(const TrainFiles& files, const Settings& settings = {}, const TrainHandlers& handlers = {});

/// A collective: the ranks give the same files and settings, and train one model with sharded tables. Up to
/// rounding it is the model of one process. An error on one rank fails the job.
Model train_on(const distributed::ProcessGroup& group, const TrainFiles& files, const Settings& settings = {},
               const TrainHandlers& handlers = {});

}  // namespace holdall
