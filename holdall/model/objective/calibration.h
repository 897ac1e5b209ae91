// Internal: whether predictions mean what they say.
#pragma once

#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/model/report.h"

namespace holdall::detail {

/// Sorts rows into narrow bins by their score, so that its memory does not grow with their number.
class Calibration {
 public:
  /// `score` rises with `prediction`, on a scale where 1 is a large step.
  void add(double score, float prediction, float label, float weight);
  /// Adds the other ranks' rows.
  void join(const distributed::ProcessGroup& group);
  /// The narrow bins, joined into a few of about equal weight.
  std::vector<CalibrationBin> finish() const;

 private:
  static constexpr double kLargestScore = 16;
  static constexpr double kBinsPerUnit = 256;

  /// `predicted` and `observed` are weighted sums here.
  std::vector<CalibrationBin> narrow_{static_cast<std::size_t>(2 * kLargestScore * kBinsPerUnit) + 1};
};

}  // namespace holdall::detail
