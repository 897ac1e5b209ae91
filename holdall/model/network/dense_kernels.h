// Internal: the dense layers' loops over single values, on the best instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "holdall/model/network/matrix.h"

namespace holdall::detail {

/// ReLU. With `row_keys`, it then drops that share of the units and scales up the others.
void activate(const Matrix& y, std::span<const std::uint32_t> row_keys, float share);
/// A unit that was cut off or dropped is 0, so the output `y` is all the mask there is.
void pass_back_through_activation(const Matrix& y, float scale, const Matrix& dy);

/// From the sum of each example's embeddings and that of their squares, adds the dot products of all their
/// pairs, times `scale`, to `score`.
void add_pairwise_sum(const Matrix& sums, const Matrix& squares, float scale, const Matrix& score);
void write_pairwise_gradient(const Matrix& sums, float scale, const Matrix& d_score, const Matrix& d_sums,
                             const Matrix& d_squares);

/// The numbers of one step of Adam, with the bias corrections folded in.
struct AdamStep {
  static constexpr float kBeta1 = 0.9F;
  static constexpr float kBeta2 = 0.999F;

  float rate;
  /// The factor on the second moment.
  float correction;
  /// What weight decay leaves of a weight.
  float keep;
};

void apply_adam(AdamStep step, std::span<const float> gradient, float* first, float* second, float* values);

}  // namespace holdall::detail
