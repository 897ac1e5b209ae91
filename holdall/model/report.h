#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "holdall/model/metrics.h"

namespace holdall {

struct EpochReport {
  /// From 1.
  int epoch = 0;
  /// The log loss or RMSE of the epoch's batches, each before its step.
  double train_loss = 0;
  std::optional<Metrics> valid;
  /// The value of `sparse.prior` during the epoch.
  double prior = 0;
  double seconds = 0;
};

struct TrainReport {
  /// The rows that were trained on.
  std::int64_t rows = 0;
  std::vector<EpochReport> epochs;
  /// The epoch whose weights the model has.
  int best_epoch = 0;
  std::optional<Metrics> valid;
  std::optional<Metrics> test;
};

}  // namespace holdall
