#pragma once

#include <cstdint>
#include <limits>

#include "holdall/data/schema.h"

namespace holdall {

/// Rows count by their weight. What does not apply to the task is NaN, as is the AUC of a single class.
struct Metrics {
  Task task = Task::classification;
  std::int64_t rows = 0;
  double auc = std::numeric_limits<double>::quiet_NaN();
  double logloss = std::numeric_limits<double>::quiet_NaN();
  double rmse = std::numeric_limits<double>::quiet_NaN();

  double loss() const { return task == Task::classification ? logloss : rmse; }
};

}  // namespace holdall
