// Internal: the one training loop, whatever processes run it.
#pragma once

#include <functional>
#include <optional>

#include "holdall/data/training/prepare.h"
#include "holdall/model/training/checkpointer.h"
#include "holdall/model/training/coordinator.h"

namespace holdall::detail {

/// No one strength suits all data: a strong prior is best for noisy clicks, and wipes out interactions that
/// a small file only just shows. So it starts weak, and grows each time the model overfits.
inline constexpr float kFirstPrior = 4;

struct EpochOptions {
  int epochs = 1;
  /// With 0 it runs all epochs, and keeps the last.
  int patience = 0;
  int batch_size = 1;
  std::uint64_t seed = 0;
  std::int64_t shuffle_rows = 1;
  bool adapts_prior = true;
  DenseOptions dense;
  ProgressHandler on_progress;
  std::function<void(const EpochReport&)> on_epoch;
};

struct EpochRun {
  const ModelParts& model;
  /// By table.
  std::span<const Rarity> rarity;
  const TrainingData& data;
  Coordinator& coordinator;
  /// Null for a run that makes no checkpoints.
  Checkpointer* checkpointer = nullptr;
};

/// Goes on from `progress`, and leaves the model as it was after its best epoch.
void run_epochs(const EpochRun& run, const EpochOptions& options, const RunProgress& progress);

}  // namespace holdall::detail
