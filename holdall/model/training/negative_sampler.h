// Internal: the items that stand for the whole catalogue in one step's softmax.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace holdall::detail {

class NegativeSampler {
 public:
  /// An item's chance grows with the square root of its count.
  NegativeSampler(std::span<const std::int64_t> counts, std::size_t draws);

  /// Distinct items, each with the logarithm of how many it stands for. So weighted, a sum over them is an
  /// unbiased estimate of the sum over all. A catalogue that is no larger than the draws comes whole.
  void draw(std::uint64_t key, std::vector<std::uint32_t>& items, std::vector<float>& log_weights) const;

 private:
  std::size_t draws_;
  /// The running sum of the items' expected draws.
  std::vector<double> ends_;
};

}  // namespace holdall::detail
