// Internal: skewed ids for benchmarks and synthetic data.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "holdall/base/random.h"

namespace holdall::detail {

/// Draws ids whose k-th most common has probability proportional to k^-exponent, without a table:
/// it inverts the integral of x^-exponent and rejects the surplus (Hörmann and Derflinger, 1996).
class ZipfIds {
 public:
  ZipfIds(std::int64_t count, double exponent)
      : count_(count),
        exponent_(exponent),
        low_(integral(1.5) - 1),
        high_(integral(static_cast<double>(count) + 0.5)),
        stride_(static_cast<std::int64_t>(static_cast<double>(count) * 0.6180339887) | 1) {
    while (std::gcd(stride_, count_) != 1) ++stride_;
  }

  /// 0 is the most common.
  std::int64_t rank(RandomStream& random) const {
    if (exponent_ == 0) return static_cast<std::int64_t>(random.below(count_));
    while (true) {
      const double area = low_ + random.uniform() * (high_ - low_);
      const double k = std::clamp(std::round(inverse_integral(area)), 1.0, static_cast<double>(count_));
      if (area >= integral(k + 0.5) - std::pow(k, -exponent_)) return static_cast<std::int64_t>(k) - 1;
    }
  }

  /// Maps ranks one to one to [0, count), with neighbours far apart.
  std::int64_t scatter(std::int64_t its_rank) const {
    return static_cast<std::int64_t>(static_cast<__int128_t>(its_rank + 1) * stride_ % count_);
  }

  std::int64_t id(RandomStream& random) const { return scatter(rank(random)); }

 private:
  double integral(double x) const {
    return exponent_ == 1 ? std::log(x) : std::expm1((1 - exponent_) * std::log(x)) / (1 - exponent_);
  }
  double inverse_integral(double area) const {
    return std::exp(exponent_ == 1 ? area : std::log1p(area * (1 - exponent_)) / (1 - exponent_));
  }

  std::int64_t count_;
  double exponent_;
  double low_;
  double high_;
  std::int64_t stride_;
};

}  // namespace holdall::detail
