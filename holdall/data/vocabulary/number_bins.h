// Internal: a number as a row of a table and as an input of the dense layers.
#pragma once

#include <cstdint>
#include <vector>

namespace holdall::detail {

/// Bins that hold about equally many training values, so that neither scale nor outliers matter.
class NumberBins {
 public:
  struct Coded {
    /// 0 for a missing number.
    std::uint32_t row = 0;
    /// The number's place among the training values, from -1 to 1, and 0 for a missing one.
    float rank = 0;
  };

  /// `edges` holds each bin's lowest value, then the highest value of all. It is empty without bins.
  explicit NumberBins(std::vector<double> edges = {});

  /// `row_counts` gets how many values of the sample each row has. NaN is a missing number.
  static NumberBins from_sample(std::vector<double> sample, int max_bins,
                                std::vector<std::int64_t>& row_counts);

  Coded code(double value) const;

  std::int64_t rows() const { return edges_.empty() ? 1 : std::ssize(edges_); }
  const std::vector<double>& edges() const { return edges_; }

 private:
  std::vector<double> edges_;
};

}  // namespace holdall::detail
