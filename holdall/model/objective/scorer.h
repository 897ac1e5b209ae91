// Internal: metrics from predictions.
#pragma once

#include <vector>

#include <span>
#include "holdall/distributed/process_group.h"
#include "holdall/model/metrics.h"

namespace holdall::detail {

class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual void add(float prediction, float label, float weight) = 0;
  /// Adds the other ranks' rows, so that all get the same metrics.
  virtual void join(const distributed::ProcessGroup& group);
  virtual Metrics finish() = 0;

 protected:
  void add_loss(double weighted_loss, float weight) {
    ++rows_;
    weight_ += weight;
    loss_ += weighted_loss;
  }
  std::int64_t rows() const { return rows_; }
  /// Throws if the rows have no weight.
  double mean_loss() const;

 private:
  std::int64_t rows_ = 0;
  double weight_ = 0;
  double loss_ = 0;
};

class RegressionScorer final : public Scorer {
 public:
  void add(float prediction, float label, float weight) override;
  Metrics finish() override;
};

struct ScoredRow {
  float prediction;
  float weight;
};

/// The chance that a positive row outranks a negative one, with ties as halves. Both lists are sorted.
double area_under_curve(std::span<const ScoredRow> negatives, std::span<const ScoredRow> positives);

/// Past a number of rows it keeps their weights in narrow bins, so that its memory does not follow the file.
class ClassificationScorer final : public Scorer {
 public:
  static constexpr std::int64_t kMostExactRows = 1 << 20;

  /// `prediction` is a probability strictly between 0 and 1.
  void add(float prediction, float label, float weight) override;
  void join(const distributed::ProcessGroup& group) override;
  Metrics finish() override;

 private:
  void move_to_bins();
  double area_from_bins();

  std::vector<ScoredRow> negatives_;
  std::vector<ScoredRow> positives_;
  /// The weight of the negatives and of the positives in each bin of the logit.
  std::vector<double> bins_;
};

}  // namespace holdall::detail
