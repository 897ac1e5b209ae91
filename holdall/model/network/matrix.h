// Internal: views of row-major matrices, and their product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "holdall/base/memory.h"

namespace holdall::detail {

struct Matrix {
  float* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
  /// Only `multiply` heeds this.
  bool transposed = false;

  float* operator[](std::size_t row) const { return data + row * stride; }
  Matrix slice(std::size_t first_column, std::size_t count) const {
    return {data + first_column, rows, count, stride};
  }
  Matrix from(std::size_t first_column) const { return slice(first_column, columns - first_column); }
  Matrix some_rows(std::size_t first, std::size_t count) const {
    return {(*this)[first], count, columns, stride};
  }
  /// Its first row, that many times.
  Matrix repeated(std::size_t count) const { return {data, count, columns, 0}; }
  Matrix t() const { return {data, rows, columns, stride, !transposed}; }
};

/// A matrix in `memory`, with whatever values it holds.
Matrix matrix_in(Scratch<float>& memory, std::size_t rows, std::size_t columns);
/// A copy of the transpose in `memory`, for several products to share.
Matrix transposed_in(Scratch<float>& memory, const Matrix& matrix);

enum class Write : std::uint8_t { replace, add };

/// On the calling thread alone. A row of the product does not depend on how many other rows there are, or on
/// its place among them.
void multiply(const Matrix& left, const Matrix& right, const Matrix& product, Write write = Write::replace);

bool are_finite(std::span<const float> values);

void fill(const Matrix& matrix, float value);
void copy(const Matrix& from, const Matrix& to, Write write = Write::replace);

}  // namespace holdall::detail
