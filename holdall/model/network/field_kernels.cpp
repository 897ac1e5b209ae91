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

HWY_EXPORT(write_plain_terms);
HWY_EXPORT(write_plain_gradients);
HWY_EXPORT(sum_slots);
HWY_EXPORT(add_whole_rows_to_slots);
HWY_EXPORT(add_rows_to_slots);
HWY_EXPORT(copy_rows_from_slots);
HWY_EXPORT(add_scaled_rows);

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
