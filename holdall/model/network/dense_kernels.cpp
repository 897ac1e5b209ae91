#include "holdall/model/network/dense_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/model/network/dense_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {

// The matrices are copies, because the compiler must assume that a store changes the originals.

void activate(const Matrix y, std::span<const std::uint32_t> row_keys, float share) {
  constexpr std::uint32_t kSpacing = 0x9E3779B9;
  const Words threshold = splat_word(static_cast<std::uint32_t>(share * 0x1p24F));
  const Words steps = hn::Iota(kWords, 0) * splat_word(kSpacing);
  const Floats scale = splat(1 / (1 - share));
  for (std::size_t row = 0; row < y.rows; ++row) {
    for_each_vector(y.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      Floats values = Fp32::load(y[row] + column, lanes);
      // A NaN gets through, so that it shows in the loss.
      values = hn::IfThenZeroElse(hn::Lt(values, hn::Zero(kFloats)), values);
      if (!row_keys.empty()) {
        const Words counter =
            steps + splat_word(row_keys[row] + static_cast<std::uint32_t>(column) * kSpacing);
        const Words noise =
            hn::ShiftRight<8>(hn::Xor(counter, hn::ShiftRight<15>(counter)) * splat_word(0x85EBCA6B));
        values *= hn::IfThenZeroElse(hn::RebindMask(kFloats, hn::Lt(noise, threshold)), scale);
      }
      Fp32::store(values, y[row] + column, lanes);
    });
  }
}

void pass_back_through_activation(const Matrix y, float scale, const Matrix dy) {
  for (std::size_t row = 0; row < y.rows; ++row) {
    for_each_vector(y.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      const auto is_active = hn::Gt(Fp32::load(y[row] + column, lanes), hn::Zero(kFloats));
      Fp32::store(Fp32::load(dy[row] + column, lanes) * hn::IfThenElseZero(is_active, splat(scale)),
                  dy[row] + column, lanes);
    });
  }
}

void add_pairwise_sum(const Matrix sums, const Matrix squares, float scale, const Matrix score) {
  for (std::size_t row = 0; row < sums.rows; ++row) {
    Floats square = hn::Zero(kFloats);
    for_each_vector(sums.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      const Floats sum = Fp32::load(sums[row] + column, lanes);
      square = hn::MulAdd(sum, sum, square);
    });
    *score[row] += scale / 2 * (sum_lanes(square) - *squares[row]);
  }
}

void write_pairwise_gradient(const Matrix sums, float scale, const Matrix d_score, const Matrix d_sums,
                             const Matrix d_squares) {
  for (std::size_t row = 0; row < sums.rows; ++row) {
    const float slope = scale * *d_score[row];
    for_each_vector(sums.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      Fp32::store(splat(slope) * Fp32::load(sums[row] + column, lanes), d_sums[row] + column, lanes);
    });
    *d_squares[row] = -slope / 2;
  }
}

void apply_adam(AdamStep step, std::span<const float> gradient, float* first, float* second, float* values) {
  constexpr float kEps = 1e-8F;
  // A dead unit's moments would decay into subnormal numbers, which are very slow on some processors.
  constexpr float kFloor = 1e-30F;
  for_each_vector(gradient.size(), [&](std::size_t at, std::size_t lanes) HWY_ATTR {
    const Floats slope = Fp32::load(&gradient[at], lanes);
    const Floats mean = hn::MulAdd(splat(AdamStep::kBeta1), Fp32::load(first + at, lanes),
                                   hn::MulAdd(splat(1 - AdamStep::kBeta1), slope, splat(kFloor)));
    const Floats square = hn::MulAdd(splat(AdamStep::kBeta2), Fp32::load(second + at, lanes),
                                     hn::MulAdd(splat(1 - AdamStep::kBeta2) * slope, slope, splat(kFloor)));
    const Floats move = splat(step.rate) * mean / (hn::Sqrt(square * splat(step.correction)) + splat(kEps));
    const Floats value = hn::MulSub(splat(step.keep), Fp32::load(values + at, lanes), move);
    Fp32::store(mean, first + at, lanes);
    Fp32::store(square, second + at, lanes);
    Fp32::store(value, values + at, lanes);
  });
}

namespace {

// Adds all rows to one, which stays in registers meanwhile.
template <std::size_t kVectors>
HWY_INLINE void add_up_rows(const Matrix from, float* sum, std::size_t lanes) {
  FloatVectors<kVectors> sums;
  for (std::size_t v = 0; v < kVectors; ++v) sums[v] = Fp32::load(sum + v * kLanes, lanes);
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t v = 0; v < kVectors; ++v) sums[v] += Fp32::load(from[row] + v * kLanes, lanes);
  }
  for (std::size_t v = 0; v < kVectors; ++v) Fp32::store(sums[v], sum + v * kLanes, lanes);
}

template <bool kAdds>
void copy_rows(const Matrix from, const Matrix to) {
  if (from.columns == 1) {
    for (std::size_t row = 0; row < from.rows; ++row) *to[row] = kAdds ? *to[row] + *from[row] : *from[row];
    return;
  }
  for (std::size_t row = 0; row < from.rows; ++row) {
    for_each_vector(from.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      Floats values = Fp32::load(from[row] + column, lanes);
      if (kAdds) values += Fp32::load(to[row] + column, lanes);
      Fp32::store(values, to[row] + column, lanes);
    });
  }
}

}  // namespace

void copy_matrix(const Matrix from, const Matrix to, Write write) {
  if (write == Write::replace) return copy_rows<false>(from, to);
  if (to.stride != 0) return copy_rows<true>(from, to);
  std::size_t column = 0;
  for (; column + 4 * kLanes <= from.columns; column += 4 * kLanes)
    add_up_rows<4>(from.from(column), to.data + column, kLanes);
  for (; column < from.columns; column += kLanes)
    add_up_rows<1>(from.from(column), to.data + column, std::min(kLanes, from.columns - column));
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(activate);
HWY_EXPORT(pass_back_through_activation);
HWY_EXPORT(add_pairwise_sum);
HWY_EXPORT(write_pairwise_gradient);
HWY_EXPORT(apply_adam);
HWY_EXPORT(copy_matrix);

void activate(const Matrix& y, std::span<const std::uint32_t> row_keys, float share) {
  HWY_DYNAMIC_DISPATCH(activate)(y, row_keys, share);
}

void pass_back_through_activation(const Matrix& y, float scale, const Matrix& dy) {
  HWY_DYNAMIC_DISPATCH(pass_back_through_activation)(y, scale, dy);
}

void add_pairwise_sum(const Matrix& sums, const Matrix& squares, float scale, const Matrix& score) {
  HWY_DYNAMIC_DISPATCH(add_pairwise_sum)(sums, squares, scale, score);
}

void write_pairwise_gradient(const Matrix& sums, float scale, const Matrix& d_score, const Matrix& d_sums,
                             const Matrix& d_squares) {
  HWY_DYNAMIC_DISPATCH(write_pairwise_gradient)(sums, scale, d_score, d_sums, d_squares);
}

void apply_adam(AdamStep step, std::span<const float> gradient, float* first, float* second, float* values) {
  HWY_DYNAMIC_DISPATCH(apply_adam)(step, gradient, first, second, values);
}

void copy(const Matrix& from, const Matrix& to, Write write) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(from, to, write);
}

}  // namespace holdall::detail
#endif
