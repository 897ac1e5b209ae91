#include "holdall/model/network/matrix.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {

Matrix matrix_in(Scratch<float>& memory, std::size_t rows, std::size_t columns) {
  const std::size_t stride = round_up(columns, kCacheLine / sizeof(float));
  return {memory.resize(rows * stride), rows, columns, stride};
}

void multiply(const Matrix& left, const Matrix& right, const Matrix& product, Write write) {
  const auto size = [](std::size_t value) { return static_cast<dnnl_dim_t>(value); };
  const SerialScope serial;
  // oneDNN's kernels point the stack at the heap, where a signal's handler would overwrite other blocks.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const dnnl_status_t status = dnnl_sgemm(
      left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', size(product.rows), size(product.columns),
      size(left.transposed ? left.rows : left.columns), 1, left.data, size(left.stride), right.data,
      size(right.stride), write == Write::add ? 1 : 0, product.data, size(product.stride));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (status != dnnl_success)
    fail<Error>("oneDNN failed to multiply, with status {}", static_cast<int>(status));
}

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void fill(const Matrix& matrix, float value) {
  for (std::size_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix[row], matrix.columns, value);
}

}  // namespace holdall::detail
