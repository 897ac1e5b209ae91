// Internal: the metrics of all of a model's labels.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "holdall/data/examples/layout.h"
#include "holdall/model/objective/objective.h"

namespace holdall::detail {

class LabelScorer {
 public:
  /// The schema must outlive it. With `has_groups` it keeps 24 bytes for each row and classifier.
  LabelScorer(const Schema& schema, const Objectives& objectives, bool has_groups);

  /// `predictions` has one for each label. A row of group 0 is in none.
  void add(std::span<const float> predictions, Example example, std::uint64_t group = 0);
  /// Adds the other ranks' rows, so that all get the same metrics.
  void join(const distributed::ProcessGroup& group);
  Metrics finish();

 private:
  struct GroupedRow {
    std::uint64_t group;
    float label;
    ScoredRow scored;
  };

  static double mean_of_groups(std::vector<GroupedRow>& rows);
  bool is_grouped(std::size_t label) const {
    return has_groups_ && schema_.label_at(label).task == Task::classification;
  }

  const Schema& schema_;
  bool has_groups_;
  /// These two are by label.
  std::vector<std::unique_ptr<Scorer>> scorers_;
  std::vector<std::vector<GroupedRow>> grouped_;
};

}  // namespace holdall::detail
