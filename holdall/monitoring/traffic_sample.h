// Internal: the batches that benchmark parameters are estimated from.
#pragma once

#include <cstdint>
#include <vector>

#include "holdall/embedding/observer.h"
#include "holdall/monitoring/benchmark_params.h"

namespace holdall::detail {

class TrafficSample {
 public:
  explicit TrafficSample(OperatorInfo info);

  /// Throws ValueError or IndexError for a bad batch, and is then unchanged.
  void add(const Batch& batch);
  BenchmarkParams estimate() const;

  std::int64_t batches() const { return batches_; }
  /// What it holds in memory, in ids.
  std::size_t size() const { return size_; }

 private:
  struct Moments {
    void add(double value);
    void add(const Moments& other);
    double mean() const { return count == 0 ? 0 : sum / count; }
    /// Of the sample, with n - 1.
    double deviation() const;

    double count = 0;
    double sum = 0;
    double squares = 0;
  };
  struct Feature {
    Moments lengths;
    std::vector<std::uint32_t> ids;
    /// Where each batch's ids end.
    std::vector<std::size_t> batch_ends;
  };

  /// Of all batches, each on its own, for these features together.
  std::int64_t distinct_in_batches(std::span<const std::size_t> features) const;
  std::vector<double> unshared_by_table(std::span<const double> distinct_by_feature) const;

  OperatorInfo info_;
  std::vector<Feature> features_;
  Moments batch_sizes_;
  /// What the batches' types decide.
  BenchmarkParams form_;
  std::int64_t batches_ = 0;
  std::size_t size_ = 0;
};

}  // namespace holdall::detail
