#include "holdall/model/network/ranking_kernels.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/model/network/ranking_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {

// The matrices are copies, because the compiler must assume that a store changes the originals.

HWY_INLINE float dot(const float* left, const float* right, std::size_t count) {
  Floats sum = hn::Zero(kFloats);
  for_each_vector(count, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
    sum = hn::MulAdd(Fp32::load(left + column, lanes), Fp32::load(right + column, lanes), sum);
  });
  return sum_lanes(sum);
}

HWY_INLINE void add_multiple(float factor, const float* values, float* sums, std::size_t count) {
  for_each_vector(count, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
    Fp32::store(
        hn::MulAdd(splat(factor), Fp32::load(values + column, lanes), Fp32::load(sums + column, lanes)),
        sums + column, lanes);
  });
}

float product_of_rows(const float* left, const float* right, std::size_t count) {
  return dot(left, right, count);
}

void sum_bags(const RowBags& bags, std::size_t first_bag, const Matrix source, const Matrix sums,
              Write write) {
  for (std::size_t row = 0; row < sums.rows; ++row) {
    if (write == Write::replace) std::fill_n(sums[row], sums.columns, 0.0F);
    for (const auto [used, factor] : bags[first_bag + row])
      add_multiple(factor, source[used], sums[row], sums.columns);
  }
}

void normalise(const Matrix x, const Matrix y, float length, float least, float* factors) {
  for (std::size_t row = 0; row < x.rows; ++row) {
    factors[row] = length / std::sqrt(dot(x[row], x[row], x.columns) + least * least);
    const Floats factor = splat(factors[row]);
    for_each_vector(x.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      Fp32::store(Fp32::load(x[row] + column, lanes) * factor, y[row] + column, lanes);
    });
  }
}

void pass_back_through_normalising(const Matrix y, float length, const float* factors, const Matrix dy,
                                   const Matrix dx, Write write) {
  for (std::size_t row = 0; row < y.rows; ++row) {
    const Floats along = splat(dot(y[row], dy[row], y.columns) / (length * length));
    const Floats factor = splat(factors[row]);
    for_each_vector(y.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      const Floats across =
          hn::NegMulAdd(along, Fp32::load(y[row] + column, lanes), Fp32::load(dy[row] + column, lanes));
      const Floats before = write == Write::add ? Fp32::load(dx[row] + column, lanes) : hn::Zero(kFloats);
      Fp32::store(hn::MulAdd(across, factor, before), dx[row] + column, lanes);
    });
  }
}

void drop_out(const Matrix y, std::span<const std::uint32_t> row_keys, float share) {
  constexpr std::uint32_t kSpacing = 0x9E3779B9;
  const Words threshold = splat_word(static_cast<std::uint32_t>(share * 0x1p24F));
  const Words steps = hn::Iota(kWords, 0) * splat_word(kSpacing);
  for (std::size_t row = 0; row < row_keys.size(); ++row) {
    for_each_vector(y.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      const Words counter = steps + splat_word(row_keys[row] + static_cast<std::uint32_t>(column) * kSpacing);
      const Words noise =
          hn::ShiftRight<8>(hn::Xor(counter, hn::ShiftRight<15>(counter)) * splat_word(0x85EBCA6B));
      const Floats kept =
          hn::IfThenZeroElse(hn::RebindMask(kFloats, hn::Lt(noise, threshold)), splat(1 / (1 - share)));
      Fp32::store(Fp32::load(y[row] + column, lanes) * kept, y[row] + column, lanes);
    });
  }
}

float exponentiate(std::span<float> scores, const float* biases) {
  Floats sum = hn::Zero(kFloats);
  for_each_vector(scores.size(), [&](std::size_t column, std::size_t lanes) HWY_ATTR {
    const Floats exponents = Fp32::load(&scores[column], lanes) + Fp32::load(biases + column, lanes);
    // Subnormal numbers would slow the products that follow.
    const Floats powers =
        hn::IfThenZeroElse(hn::Lt(exponents, splat(-70)), hn::Exp(kFloats, hn::Max(exponents, splat(-70))));
    Fp32::store(powers, &scores[column], lanes);
    sum += hn::IfThenElseZero(hn::FirstN(kFloats, lanes), powers);
  });
  return sum_lanes(sum);
}

// Calls `body(row, head, first column of the head, its width, the row's shares)`.
template <class Body>
HWY_INLINE void for_each_head(const Attention& attention, const Body& body) {
  const std::size_t heads = attention.distance_biases.rows;
  const std::size_t width = attention.inputs.columns / 3 / heads;
  for (std::size_t row = 0; row < attention.inputs.rows; ++row) {
    for (std::size_t head = 0; head < heads; ++head)
      body(row, head, width,
           std::span(attention.shares[row] + head * attention.distance_biases.columns,
                     attention.places[row] + 1));
  }
}

void attend(const Attention attention, const Matrix output) {
  const Matrix inputs = attention.inputs;
  const std::size_t dim = output.columns;
  for_each_head(
      attention, [&](std::size_t row, std::size_t head, std::size_t width, std::span<float> shares) HWY_ATTR {
        const std::size_t start = head * width;
        const float scale = 1 / std::sqrt(static_cast<float>(width));
        for (std::size_t back = 0; back < shares.size(); ++back)
          shares[back] = scale * dot(inputs[row] + start, inputs[row - back] + dim + start, width) +
                         attention.distance_biases[head][back];
        const float largest = std::ranges::max(shares);
        float sum = 0;
        for (float& share : shares) sum += share = std::exp(std::max(share - largest, -50.0F));
        std::fill_n(output[row] + start, width, 0.0F);
        for (std::size_t back = 0; back < shares.size(); ++back)
          add_multiple(shares[back] /= sum, inputs[row - back] + 2 * dim + start, output[row] + start, width);
      });
}

void pass_back_through_attention(const Attention attention, const Matrix d_output, const Matrix d_inputs,
                                 const Matrix d_biases) {
  const Matrix inputs = attention.inputs;
  const std::size_t dim = d_output.columns;
  std::vector<float> d_shares(d_biases.columns);
  for_each_head(
      attention, [&](std::size_t row, std::size_t head, std::size_t width, std::span<float> shares) HWY_ATTR {
        const std::size_t start = head * width;
        const float scale = 1 / std::sqrt(static_cast<float>(width));
        float mean = 0;
        for (std::size_t back = 0; back < shares.size(); ++back) {
          d_shares[back] = dot(d_output[row] + start, inputs[row - back] + 2 * dim + start, width);
          mean += shares[back] * d_shares[back];
          add_multiple(shares[back], d_output[row] + start, d_inputs[row - back] + 2 * dim + start, width);
        }
        for (std::size_t back = 0; back < shares.size(); ++back) {
          const float d_score = shares[back] * (d_shares[back] - mean);
          d_biases[head][back] += d_score;
          add_multiple(scale * d_score, inputs[row - back] + dim + start, d_inputs[row] + start, width);
          add_multiple(scale * d_score, inputs[row] + start, d_inputs[row - back] + dim + start, width);
        }
      });
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(product_of_rows);
HWY_EXPORT(sum_bags);
HWY_EXPORT(normalise);
HWY_EXPORT(pass_back_through_normalising);
HWY_EXPORT(drop_out);
HWY_EXPORT(exponentiate);
HWY_EXPORT(attend);
HWY_EXPORT(pass_back_through_attention);

float product_of_rows(const float* left, const float* right, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(product_of_rows)(left, right, count);
}

void sum_bags(const RowBags& bags, std::size_t first_bag, const Matrix& source, const Matrix& sums,
              Write write) {
  HWY_DYNAMIC_DISPATCH(sum_bags)(bags, first_bag, source, sums, write);
}

void normalise(const Matrix& x, const Matrix& y, float length, float least, float* factors) {
  HWY_DYNAMIC_DISPATCH(normalise)(x, y, length, least, factors);
}

void pass_back_through_normalising(const Matrix& y, float length, const float* factors, const Matrix& dy,
                                   const Matrix& dx, Write write) {
  HWY_DYNAMIC_DISPATCH(pass_back_through_normalising)(y, length, factors, dy, dx, write);
}

void drop_out(const Matrix& y, std::span<const std::uint32_t> row_keys, float share) {
  HWY_DYNAMIC_DISPATCH(drop_out)(y, row_keys, share);
}

float exponentiate(std::span<float> scores, const float* biases) {
  return HWY_DYNAMIC_DISPATCH(exponentiate)(scores, biases);
}

void attend(const Attention& attention, const Matrix& output) {
  HWY_DYNAMIC_DISPATCH(attend)(attention, output);
}

void pass_back_through_attention(const Attention& attention, const Matrix& d_output, const Matrix& d_inputs,
                                 const Matrix& d_biases) {
  HWY_DYNAMIC_DISPATCH(pass_back_through_attention)(attention, d_output, d_inputs, d_biases);
}

}  // namespace holdall::detail
#endif
