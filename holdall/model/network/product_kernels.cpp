// The product of two matrices. The order of a value's sum follows from the shape of the right one, so a row
// of the product is the same among any other rows.
#include <algorithm>
#include <array>

#include "holdall/base/round_up.h"
#include "holdall/model/network/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/model/network/product_kernels.cpp"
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
#pragma GCC unroll 12
  for (std::size_t i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(kFloats);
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
  for (std::size_t i = 0; i < kRows * kVectors; ++i) {
    float* const place = job.product[row + i / kVectors] + column + i % kVectors * kLanes;
    Fp32::store(job.adds ? Fp32::load(place, lanes) + sums[i] : sums[i], place, lanes);
  }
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

// For a `right` that stays in the first-level cache, and is not transposed.
void multiply_cached(const Matrix& left, const Matrix& right, const Matrix& product, bool adds) {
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

// Some rows and columns of a matrix as `multiply` sees it.
Matrix block_of(const Matrix& matrix, std::size_t row, std::size_t rows, std::size_t column,
                std::size_t columns) {
  return matrix.transposed ? matrix.some_rows(column, columns).slice(row, rows).t()
                           : matrix.some_rows(row, rows).slice(column, columns);
}

// The rows of a wide matrix compete for a few sets of the cache, so its blocks are copied.
Matrix packed(const Matrix from, float* memory) {
  const Matrix to{memory, from.rows, from.columns, round_up(from.columns, kLanes), from.transposed};
  for (std::size_t row = 0; row < from.rows; ++row) {
    for_each_vector(from.columns, [&](std::size_t at, std::size_t lanes) HWY_ATTR {
      hn::Store(Fp32::load(from[row] + at, lanes), kFloats, to[row] + at);
    });
  }
  return to;
}

void copy_transposed(const Matrix from, const Matrix to) {
  std::size_t rows = 0;
  std::size_t columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  rows = from.rows / 4 * 4;
  columns = from.columns / 4 * 4;
  for (std::size_t row = 0; row < rows; row += 4) {
    for (std::size_t column = 0; column < columns; column += 4) {
      const auto line = [&](std::size_t i) HWY_ATTR { return hn::LoadU(four, from[row + i] + column); };
      const auto even_low = hn::InterleaveLower(four, line(0), line(2));
      const auto odd_low = hn::InterleaveLower(four, line(1), line(3));
      const auto even_high = hn::InterleaveUpper(four, line(0), line(2));
      const auto odd_high = hn::InterleaveUpper(four, line(1), line(3));
      hn::StoreU(hn::InterleaveLower(four, even_low, odd_low), four, to[column] + row);
      hn::StoreU(hn::InterleaveUpper(four, even_low, odd_low), four, to[column + 1] + row);
      hn::StoreU(hn::InterleaveLower(four, even_high, odd_high), four, to[column + 2] + row);
      hn::StoreU(hn::InterleaveUpper(four, even_high, odd_high), four, to[column + 3] + row);
    }
  }
#endif
  for (std::size_t row = 0; row < from.rows; ++row) {
    for (std::size_t column = row < rows ? columns : 0; column < from.columns; ++column)
      to[column][row] = from[row][column];
  }
}

Matrix packed_transpose(const Matrix& from, float* memory) {
  const Matrix to{memory, from.columns, from.rows, round_up(from.rows, kLanes)};
  copy_transposed(from, to);
  return to;
}

// A block of the right matrix fills half of a first-level cache of 32 KiB.
constexpr std::size_t kBlockFloats = 4096;
constexpr std::size_t kBlockDepth = 64;
// Of a block of a left matrix that is copied.
constexpr std::size_t kBlockRows = 96;
// For fewer rows, a copy of the right matrix costs more than it saves.
constexpr std::size_t kFewestRowsToPack = 12;

HWY_NOINLINE void multiply_in_blocks(const Matrix& left, const Matrix& right, const Matrix& product,
                                     bool adds) {
  alignas(kCacheLine) std::array<float, kBlockFloats> right_memory;
  alignas(kCacheLine) std::array<float, kBlockDepth * kBlockRows> left_memory;
  const std::size_t depth = right.transposed ? right.columns : right.rows;
  const std::size_t block_depth = std::min(depth, kBlockDepth);
  const std::size_t block_columns = kBlockFloats / block_depth / (2 * kLanes) * (2 * kLanes);
  const bool packs_left = left.transposed && left.stride > 2 * kBlockRows;
  const std::size_t block_rows = packs_left ? kBlockRows : product.rows;
  for (std::size_t k = 0; k < depth; k += block_depth) {
    const std::size_t deep = std::min(block_depth, depth - k);
    for (std::size_t row = 0; row < product.rows; row += block_rows) {
      const std::size_t rows = std::min(block_rows, product.rows - row);
      Matrix its_left = block_of(left, row, rows, k, deep);
      if (packs_left) its_left = packed(its_left, left_memory.data());
      for (std::size_t column = 0; column < product.columns; column += block_columns) {
        const std::size_t columns = std::min(block_columns, product.columns - column);
        Matrix its_right = block_of(right, k, deep, column, columns);
        if (right.transposed) {
          its_right = packed_transpose(its_right, right_memory.data());
        } else if (right.stride > block_columns && rows >= kFewestRowsToPack) {
          its_right = packed(its_right, right_memory.data());
        }
        multiply_cached(its_left, its_right, block_of(product, row, rows, column, columns), adds || k != 0);
      }
    }
  }
}

}  // namespace

void multiply(const Matrix& left, const Matrix& right, const Matrix& product, Write write) {
  const bool adds = write == Write::add;
  if ((right.transposed ? right.columns : right.rows) == 0) {
    if (!adds) fill(product, 0);
    return;
  }
  if (!right.transposed) {
    if (!left.transposed && right.columns == 1 && right.stride == 1)
      return multiply_by_column(left, right.data, product, adds);
    if (left.transposed && product.columns == 1 && product.stride == 1)
      return multiply_transposed_by_column(left, right, product.data, adds);
    if (right.rows * right.stride <= kBlockFloats) return multiply_cached(left, right, product, adds);
  }
  multiply_in_blocks(left, right, product, adds);
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(multiply);
HWY_EXPORT(copy_transposed);

void multiply(const Matrix& left, const Matrix& right, const Matrix& product, Write write) {
  HWY_DYNAMIC_DISPATCH(multiply)(left, right, product, write);
}

Matrix transposed_in(Scratch<float>& memory, const Matrix& matrix) {
  const Matrix result = matrix_in(memory, matrix.columns, matrix.rows);
  HWY_DYNAMIC_DISPATCH(copy_transposed)(matrix, result);
  return result;
}

}  // namespace holdall::detail
#endif
