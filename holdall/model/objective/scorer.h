// Internal: metrics from predictions.
#pragma once

#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/model/metrics.h"

namespace holdall::detail {

/// Past a number of rows it keeps their weights in narrow bins, so that its memory does not follow the file.
class Scorer {
 public:
  static constexpr std::int64_t kMostExactRows = 1 << 20;

  explicit Scorer(Task task) : task_(task) {}

  /// For a classifier, `prediction` is a probability strictly between 0 and 1.
  void add(float prediction, float label, float weight);
  /// Adds the other ranks' rows, so that all get the same metrics.
  void join(const distributed::ProcessGroup& group);
  Metrics finish();

 private:
  struct Scored {
    float prediction;
    float weight;
  };
  double area_under_curve();
  void move_to_bins();
  double area_from_bins();

  Task task_;
  std::int64_t rows_ = 0;
  double weight_ = 0;
  double loss_ = 0;
  std::vector<Scored> negatives_;
  std::vector<Scored> positives_;
  /// The weight of the negatives and of the positives in each bin of the logit.
  std::vector<double> bins_;
};

}  // namespace holdall::detail
