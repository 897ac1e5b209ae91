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
    float quantile = 0;
  };

  NumberBins() = default;
  /// `edges` holds each bin's lowest value, then the highest value of all. It is empty without bins. `cuts`
  /// has the value from which on each bin is chosen, and if it is empty that is the bin's lowest.
  explicit NumberBins(std::vector<double> edges, std::vector<double> cuts = {});

  /// `row_counts` gets how many values of the sample each row has. NaN is a missing number.
  static NumberBins from_sample(std::vector<double> sample, int max_bins, bool cuts_between_values,
                                std::vector<std::int64_t>& row_counts);

  Coded code(double value) const;

  std::int64_t rows() const { return edges_.empty() ? 1 : std::ssize(edges_); }
  const std::vector<double>& edges() const { return edges_; }
  const std::vector<double>& cuts() const { return cuts_; }

 private:
  std::vector<double> edges_;
  std::vector<double> cuts_;
};

}  // namespace holdall::detail
