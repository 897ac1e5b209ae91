#include "holdall/model/network/field_kernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "holdall/base/read_then_write.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/model/network/field_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {
namespace {

// The matrices are copies, because the compiler must assume that a store changes the originals.

// A product's operands. Value (i, k) of the left one is at `left[i * row_step + k * depth_step]`.
struct SmallProduct {
  const float* left;
  std::size_t row_step;
  std::size_t depth_step;
  std::size_t depth;
  Matrix right;
  Matrix product;
  bool adds;
};

// Keeps kRows rows of kVectors vectors in registers. Unless kIsWhole, its one vector has only `lanes`.
template <std::size_t kRows, std::size_t kVectors, bool kIsWhole>
HWY_INLINE void multiply_block(const SmallProduct& job, std::size_t row, std::size_t column,
                               std::size_t lanes) {
  if (kIsWhole) lanes = kLanes;
  FloatVectors<kRows * kVectors> sums;
  const auto place = [&](std::size_t i) {
    return job.product[row + i / kVectors] + column + i % kVectors * kLanes;
  };
#pragma GCC unroll 12
  for (std::size_t i = 0; i < kRows * kVectors; ++i)
    sums[i] = job.adds ? Fp32::load(place(i), lanes) : hn::Zero(kFloats);
  const float* left = job.left + row * job.row_step;
  const float* right = job.right.data + column;
#pragma GCC unroll 2
  for (std::size_t k = 0; k < job.depth; ++k, left += job.depth_step, right += job.right.stride) {
    FloatVectors<kVectors> weights;
#pragma GCC unroll 2
    for (std::size_t v = 0; v < kVectors; ++v) weights[v] = Fp32::load(right + v * kLanes, lanes);
#pragma GCC unroll 12
    for (std::size_t i = 0; i < kRows * kVectors; ++i)
      sums[i] = hn::MulAdd(splat(left[i / kVectors * job.row_step]), weights[i % kVectors], sums[i]);
  }
#pragma GCC unroll 12
  for (std::size_t i = 0; i < kRows * kVectors; ++i) Fp32::store(sums[i], place(i), lanes);
}

template <std::size_t kRows>
HWY_NOINLINE void multiply_rows(const SmallProduct job, std::size_t first, std::size_t end) {
  const std::size_t columns = job.product.columns;
  for (std::size_t row = first; row < end; row += kRows) {
    std::size_t column = 0;
    for (; column + 2 * kLanes <= columns; column += 2 * kLanes)
      multiply_block<kRows, 2, true>(job, row, column, kLanes);
    if (column + kLanes <= columns) {
      multiply_block<kRows, 1, true>(job, row, column, kLanes);
      column += kLanes;
    }
    if (column < columns) multiply_block<kRows, 1, false>(job, row, column, columns - column);
  }
}

// A single column would fill one lane of each vector, so these two run along the left matrix's rows.
void multiply_by_column(const Matrix left, const float* column, const Matrix product, bool adds) {
  for (std::size_t row = 0; row < left.rows; ++row) {
    Floats sum = hn::Zero(kFloats);
    for_each_vector(left.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
      sum = hn::MulAdd(Fp32::load(left[row] + at, lanes), Fp32::load(column + at, lanes), sum);
    });
    *product[row] = (adds ? *product[row] : 0) + sum_lanes(sum);
  }
}

void multiply_transposed_by_column(const Matrix left, const Matrix right, float* column, bool adds) {
  for_each_vector(left.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
    Floats sum = adds ? Fp32::load(column + at, lanes) : hn::Zero(kFloats);
    for (std::size_t row = 0; row < left.rows; ++row)
      sum = hn::MulAdd(Fp32::load(left[row] + at, lanes), splat(*right[row]), sum);
    Fp32::store(sum, column + at, lanes);
  });
}

constexpr std::size_t kMostVectors = 4;

template <std::size_t kVectors>
void sum_columns(const Matrix terms, std::span<const std::uint32_t> starts, Slots slots, const Matrix sums,
                 bool adds) {
  for (std::size_t row = 0; row < sums.rows; ++row) {
    FloatVectors<kVectors> own;
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v)
      own[v] = adds ? hn::Load(kFloats, sums[row] + v * kLanes) : hn::Zero(kFloats);
    const std::uint32_t* slot = slots.data + row;
    for (const std::uint32_t start : starts) {
      const float* const values = terms[start + *slot];
      slot += slots.stride;
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v) own[v] += hn::Load(kFloats, values + v * kLanes);
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v) hn::Store(own[v], kFloats, sums[row] + v * kLanes);
  }
}

template <std::size_t kVectors>
void add_columns_to_slots(const Matrix from, const std::uint32_t* slots, const Matrix to) {
  read_then_write(
      from.rows, [&](std::size_t row) { return to[slots[row]]; },
      [&](std::size_t row, float* sum) HWY_ATTR {
        FloatVectors<kVectors> own;
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kVectors; ++v)
          own[v] = hn::Load(kFloats, sum + v * kLanes) + hn::Load(kFloats, from[row] + v * kLanes);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < kVectors; ++v) hn::Store(own[v], kFloats, sum + v * kLanes);
      });
}

// Calls `body(first column, vectors)` for runs of at most kMostVectors that cover the columns.
template <class Body>
HWY_INLINE void for_each_run(std::size_t columns, const Body& body) {
  for (std::size_t column = 0; column < columns; column += kMostVectors * kLanes)
    body(column, std::min(kMostVectors, (columns - column + kLanes - 1) / kLanes));
}

template <std::size_t... kIndex>
constexpr auto sums_by_size(std::index_sequence<kIndex...>) {
  return std::array{&sum_columns<kIndex + 1>...};
}

template <std::size_t... kIndex>
constexpr auto additions_by_size(std::index_sequence<kIndex...>) {
  return std::array{&add_columns_to_slots<kIndex + 1>...};
}

}  // namespace

void multiply_small(const Matrix& left, const Matrix& right, const Matrix& product, Write write) {
  const bool adds = write == Write::add;
  if (!left.transposed && right.columns == 1 && right.stride == 1)
    return multiply_by_column(left, right.data, product, adds);
  if (left.transposed && product.columns == 1 && product.stride == 1)
    return multiply_transposed_by_column(left, right, product.data, adds);
  const SmallProduct job{.left = left.data,
                         .row_step = left.transposed ? 1 : left.stride,
                         .depth_step = left.transposed ? left.stride : 1,
                         .depth = right.rows,
                         .right = right,
                         .product = product,
                         .adds = adds};
  const std::size_t in_sixes = kIsWideTarget ? product.rows / 6 * 6 : 0;
  const std::size_t in_fours = in_sixes + (product.rows - in_sixes) / 4 * 4;
  if constexpr (kIsWideTarget) multiply_rows<6>(job, 0, in_sixes);
  multiply_rows<4>(job, in_sixes, in_fours);
  multiply_rows<1>(job, in_fours, product.rows);
}

void write_plain_terms(const Matrix embeddings, const Matrix first_order, const PlainTerms terms) {
  for (std::size_t output = 0; output < terms.first_order.columns; ++output) {
    for (std::size_t row = 0; row < first_order.rows; ++row)
      terms.first_order[row][output] = first_order[row][output];
  }
  if (terms.embeddings.columns == 0) return;
  with_width<16>(embeddings.columns, [&]<std::size_t kWidth>() HWY_ATTR {
    const bool is_summed = terms.squares.columns == 1;
    for (std::size_t row = 0; row < embeddings.rows; ++row) {
      Floats sum = hn::Zero(kFloats);
      for_each_vector(kWidth != 0 ? kWidth : embeddings.columns,
                      [&](std::size_t at, std::size_t lanes) HWY_ATTR {
                        const Floats values = Fp32::load(embeddings[row] + at, lanes);
                        Fp32::store(values, terms.embeddings[row] + at, lanes);
                        if (!is_summed) Fp32::store(values * values, terms.squares[row] + at, lanes);
                        sum = hn::MulAdd(values, values, sum);
                      });
      if (is_summed) *terms.squares[row] = sum_lanes(sum);
    }
  });
}

void write_plain_gradients(const PlainTerms d_terms, const Matrix embeddings, const Matrix d_embeddings,
                           const Matrix d_first_order) {
  for (std::size_t output = 0; output < d_terms.first_order.columns; ++output) {
    for (std::size_t row = 0; row < d_first_order.rows; ++row)
      d_first_order[row][output] = d_terms.first_order[row][output];
  }
  with_width<16>(embeddings.columns, [&]<std::size_t kWidth>() HWY_ATTR {
    const bool is_summed = d_terms.squares.columns == 1;
    for (std::size_t row = 0; row < embeddings.rows; ++row) {
      for_each_vector(
          kWidth != 0 ? kWidth : embeddings.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
            Floats slope = hn::Zero(kFloats);
            if (d_terms.embeddings.columns != 0) {
              const Floats values = Fp32::load(embeddings[row] + at, lanes);
              const Floats d_square =
                  is_summed ? splat(*d_terms.squares[row]) : Fp32::load(d_terms.squares[row] + at, lanes);
              slope = hn::MulAdd(values + values, d_square, Fp32::load(d_terms.embeddings[row] + at, lanes));
            }
            Fp32::store(slope, d_embeddings[row] + at, lanes);
          });
    }
  });
}

void sum_slots(const Matrix& terms, std::span<const std::uint32_t> starts, Slots slots, const Matrix& sums,
               Write write) {
  static constexpr auto kBySize = sums_by_size(std::make_index_sequence<kMostVectors>());
  for_each_run(sums.columns, [&](std::size_t column, std::size_t vectors) {
    kBySize[vectors - 1](terms.from(column), starts, slots, sums.from(column), write == Write::add);
  });
}

void add_whole_rows_to_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to) {
  static constexpr auto kBySize = additions_by_size(std::make_index_sequence<kMostVectors>());
  for_each_run(from.columns, [&](std::size_t column, std::size_t vectors) {
    kBySize[vectors - 1](from.from(column), slots, to.from(column));
  });
}

void add_rows_to_slots(const Matrix from, const std::uint32_t* slots, const Matrix to) {
  for (std::size_t row = 0; row < from.rows; ++row) {
    float* const sum = to[slots[row]];
    for_each_vector(from.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
      Fp32::store(Fp32::load(sum + at, lanes) + Fp32::load(from[row] + at, lanes), sum + at, lanes);
    });
  }
}

void copy_rows_from_slots(const Matrix from, const std::uint32_t* slots, const Matrix to) {
  for (std::size_t row = 0; row < to.rows; ++row) {
    const float* const values = from[slots[row]];
    for_each_vector(to.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
      Fp32::store(Fp32::load(values + at, lanes), to[row] + at, lanes);
    });
  }
}

void add_scaled_rows(const Matrix values, const float* factors, const Matrix sums) {
  with_width<1, 17>(values.columns, [&]<std::size_t kWidth>() HWY_ATTR {
    for (std::size_t row = 0; row < values.rows; ++row) {
      const Floats factor = splat(factors[row]);
      for_each_vector(kWidth != 0 ? kWidth : values.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
        Fp32::store(
            hn::MulAdd(factor, Fp32::load(values[row] + at, lanes), Fp32::load(sums[row] + at, lanes)),
            sums[row] + at, lanes);
      });
    }
  });
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(multiply_small);
HWY_EXPORT(write_plain_terms);
HWY_EXPORT(write_plain_gradients);
HWY_EXPORT(sum_slots);
HWY_EXPORT(add_whole_rows_to_slots);
HWY_EXPORT(add_rows_to_slots);
HWY_EXPORT(copy_rows_from_slots);
HWY_EXPORT(add_scaled_rows);

void multiply_small(const Matrix& left, const Matrix& right, const Matrix& product, Write write) {
  HWY_DYNAMIC_DISPATCH(multiply_small)(left, right, product, write);
}

void write_plain_terms(const Matrix& embeddings, const Matrix& first_order, const PlainTerms& terms) {
  HWY_DYNAMIC_DISPATCH(write_plain_terms)(embeddings, first_order, terms);
}

void write_plain_gradients(const PlainTerms& d_terms, const Matrix& embeddings, const Matrix& d_embeddings,
                           const Matrix& d_first_order) {
  HWY_DYNAMIC_DISPATCH(write_plain_gradients)(d_terms, embeddings, d_embeddings, d_first_order);
}

void sum_slots(const Matrix& terms, std::span<const std::uint32_t> starts, Slots slots, const Matrix& sums,
               Write write) {
  HWY_DYNAMIC_DISPATCH(sum_slots)(terms, starts, slots, sums, write);
}

void add_whole_rows_to_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to) {
  HWY_DYNAMIC_DISPATCH(add_whole_rows_to_slots)(from, slots, to);
}

void add_rows_to_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to) {
  HWY_DYNAMIC_DISPATCH(add_rows_to_slots)(from, slots, to);
}

void copy_rows_from_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to) {
  HWY_DYNAMIC_DISPATCH(copy_rows_from_slots)(from, slots, to);
}

void add_scaled_rows(const Matrix& values, const float* factors, const Matrix& sums) {
  HWY_DYNAMIC_DISPATCH(add_scaled_rows)(values, factors, sums);
}

}  // namespace holdall::detail
#endif
