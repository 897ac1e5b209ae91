// Internal: a running average of a model's weights, which predicts better than any one step's. It waits on
// disk, so that the tables are in memory only once.
#pragma once

#include <cstdint>
#include <optional>

#include "holdall/io/file.h"
#include "holdall/model/training/coordinator.h"

namespace holdall::detail {

/// The methods that change anything are for all of the coordinator's processes together.
class WeightAverage {
 public:
  WeightAverage(Coordinator& coordinator, InferenceModel& model) : coordinator_(coordinator), model_(model) {}

  /// How often an epoch of this many rows adds to it. That is seldom if the tables are large for the data.
  int samples_per_epoch(std::int64_t rows) const;
  bool is_empty() const { return is_empty_; }

  /// Adds the model's weights, as the run's `number`-th sample from 1. Later ones count for more.
  void add(std::int64_t number);
  /// Makes it equal to the model's weights.
  void reset() { add(1); }
  /// The model and the average exchange their weights.
  void swap();

 private:
  Coordinator& coordinator_;
  InferenceModel& model_;
  bool is_empty_ = true;
  /// Of parameter servers' trainers only the leader has it. If that is lost, the next one begins anew.
  std::optional<File> file_;
};

}  // namespace holdall::detail
