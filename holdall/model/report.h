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

/// A stretch of training steps.
struct CurvePoint {
  /// Where it ends: 1.5 is the middle of the second epoch.
  double epoch = 0;
  double train_loss = 0;
  double examples_per_second = 0;
};

/// The seconds that a run spent on each of its parts.
struct TimeSplit {
  std::int64_t steps = 0;
  /// The parts of the steps: waiting for the batch, the operator's forward pass, the dense layers in both
  /// directions, the operator's backward pass, and the dense layers' optimizer. The operator's include its
  /// monitors.
  double batch = 0;
  double lookup = 0;
  double dense = 0;
  double update = 0;
  double dense_update = 0;
  /// Outside the steps.
  double reading = 0;
  double validation = 0;
};

/// Rows with similar predictions.
struct CalibrationBin {
  std::int64_t rows = 0;
  double weight = 0;
  /// The weighted means of the predictions and of the labels.
  double predicted = 0;
  double observed = 0;
};

struct HeldOutProfile {
  /// By label.
  std::vector<std::vector<CalibrationBin>> calibration;
  /// By table, how many of its rows they looked up.
  std::vector<std::int64_t> used_rows;
  /// How the training rows' mean label does on them.
  std::optional<Metrics> constant;
  /// By label, on a sample of them. It is empty for a model that is not kept.
  std::vector<std::vector<ColumnImportance>> importance;
  std::int64_t importance_rows = 0;
};

/// What `holdall report` draws. It is empty for a model from a release that did not keep it.
struct TrainProfile {
  std::vector<CurvePoint> curve;
  TimeSplit time;
  /// Of the test rows, or without any of the validation rows.
  HeldOutProfile held_out;
  /// Of each rank. With several, the times are rank 0's.
  int threads = 0;
  int ranks = 1;
};

struct TrainReport {
  /// The rows that were trained on.
  std::int64_t rows = 0;
  std::vector<EpochReport> epochs;
  /// The epoch whose weights the model has. It is 0 if no epoch was better than the starting model.
  int best_epoch = 0;
  std::optional<Metrics> valid;
  std::optional<Metrics> test;
  TrainProfile profile;
  /// How the starting model does on the validation rows, if there is one.
  std::optional<Metrics> start;
  /// The run had finished before, so nothing was trained, and this is the report of the model in its folder.
  bool is_repeat = false;
};

}  // namespace holdall
