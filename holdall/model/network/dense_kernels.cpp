#include "holdall/model/network/dense_kernels.h"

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

void add_pairwise_sum(const Matrix input, std::size_t fields, float scale, const Matrix sums,
                      const Matrix score) {
  for (std::size_t row = 0; row < input.rows; ++row) {
    Floats all_pairs = hn::Zero(kFloats);
    for_each_vector(sums.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      Floats sum = hn::Zero(kFloats);
      Floats pairs = hn::Zero(kFloats);
      // Each field times the sum of those before it covers every pair once.
      for (std::size_t field = 0; field < fields; ++field) {
        const Floats values = Fp32::load(input[row] + field * sums.columns + column, lanes);
        pairs = hn::MulAdd(values, sum, pairs);
        sum += values;
      }
      Fp32::store(sum, sums[row] + column, lanes);
      all_pairs += pairs;
    });
    *score[row] += scale * sum_lanes(all_pairs);
  }
}

void add_pairwise_gradient(const Matrix input, std::size_t fields, float scale, const Matrix sums,
                           const Matrix d_score, const Matrix d_input) {
  for (std::size_t row = 0; row < input.rows; ++row) {
    const Floats slope = splat(scale * *d_score[row]);
    for_each_vector(sums.columns, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
      const Floats sum = Fp32::load(sums[row] + column, lanes);
      for (std::size_t at = column; at < fields * sums.columns; at += sums.columns) {
        const Floats others = sum - Fp32::load(input[row] + at, lanes);
        Fp32::store(hn::MulAdd(slope, others, Fp32::load(d_input[row] + at, lanes)), d_input[row] + at,
                    lanes);
      }
    });
  }
}

void copy_fields(FieldRun fields, const Matrix from, std::size_t from_step, const Matrix to,
                 std::size_t to_step) {
  with_width<16>(fields.width, [&]<std::size_t kWidth>() HWY_ATTR {
    for (std::size_t row = 0; row < from.rows; ++row) {
      for (std::size_t field = 0; field < fields.count; ++field) {
        for_each_vector(kWidth != 0 ? kWidth : fields.width,
                        [&](std::size_t column, std::size_t lanes) HWY_ATTR {
                          Fp32::store(Fp32::load(from[row] + field * from_step + column, lanes),
                                      to[row] + field * to_step + column, lanes);
                        });
      }
    }
  });
}

void add_scaled_fields(FieldRun fields, const Matrix values, const Matrix factors, const Matrix sums) {
  if (fields.width == 1) {
    for (std::size_t row = 0; row < values.rows; ++row) {
      for_each_vector(fields.count, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
        Fp32::store(hn::MulAdd(Fp32::load(factors[row] + at, lanes), Fp32::load(values[row] + at, lanes),
                               Fp32::load(sums[row] + at, lanes)),
                    sums[row] + at, lanes);
      });
    }
    return;
  }
  with_width<17>(fields.width, [&]<std::size_t kWidth>() HWY_ATTR {
    const std::size_t width = kWidth != 0 ? kWidth : fields.width;
    for (std::size_t row = 0; row < values.rows; ++row) {
      for (std::size_t field = 0; field < fields.count; ++field) {
        const Floats factor = splat(factors[row][field]);
        for_each_vector(width, [&](std::size_t column, std::size_t lanes) HWY_ATTR {
          const std::size_t at = field * width + column;
          Fp32::store(
              hn::MulAdd(factor, Fp32::load(values[row] + at, lanes), Fp32::load(sums[row] + at, lanes)),
              sums[row] + at, lanes);
        });
      }
    }
  });
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(activate);
HWY_EXPORT(pass_back_through_activation);
HWY_EXPORT(add_pairwise_sum);
HWY_EXPORT(add_pairwise_gradient);
HWY_EXPORT(copy_fields);
HWY_EXPORT(add_scaled_fields);

void activate(const Matrix& y, std::span<const std::uint32_t> row_keys, float share) {
  HWY_DYNAMIC_DISPATCH(activate)(y, row_keys, share);
}

void pass_back_through_activation(const Matrix& y, float scale, const Matrix& dy) {
  HWY_DYNAMIC_DISPATCH(pass_back_through_activation)(y, scale, dy);
}

void add_pairwise_sum(const Matrix& input, std::size_t fields, float scale, const Matrix& sums,
                      const Matrix& score) {
  HWY_DYNAMIC_DISPATCH(add_pairwise_sum)(input, fields, scale, sums, score);
}

void add_pairwise_gradient(const Matrix& input, std::size_t fields, float scale, const Matrix& sums,
                           const Matrix& d_score, const Matrix& d_input) {
  HWY_DYNAMIC_DISPATCH(add_pairwise_gradient)(input, fields, scale, sums, d_score, d_input);
}

void copy_fields(FieldRun fields, const Matrix& from, std::size_t from_step, const Matrix& to,
                 std::size_t to_step) {
  HWY_DYNAMIC_DISPATCH(copy_fields)(fields, from, from_step, to, to_step);
}

void add_scaled_fields(FieldRun fields, const Matrix& values, const Matrix& factors, const Matrix& sums) {
  HWY_DYNAMIC_DISPATCH(add_scaled_fields)(fields, values, factors, sums);
}

}  // namespace holdall::detail
#endif
