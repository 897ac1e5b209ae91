#include "holdall/model/network/matrix.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/round_up.h"

namespace holdall::detail {

Matrix matrix_in(Scratch<float>& memory, std::size_t rows, std::size_t columns) {
  const std::size_t stride = round_up(columns, kCacheLine / sizeof(float));
  return {memory.resize(rows * stride), rows, columns, stride};
}

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void fill(const Matrix& matrix, float value) {
  for (std::size_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix[row], matrix.columns, value);
}

}  // namespace holdall::detail
