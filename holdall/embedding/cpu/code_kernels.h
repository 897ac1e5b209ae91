// Internal: the inner loops for rows of integer codes, and for 16-bit outputs.
#pragma once

#include "holdall/embedding/cpu/kernels.h"

namespace holdall::detail {

struct PooledOutput {
  void* values = nullptr;
  Precision precision = Precision::fp32;

  PooledOutput from(std::size_t value) const {
    return {static_cast<std::byte*>(values) + value * bytes_per_value(precision), precision};
  }
};

struct CodedJob {
  /// Its `stride` counts bytes. Its `precision` and `output` are unused.
  SumJob sum;
  std::size_t bits = 8;
  /// The size of the whole table, past which nothing is read.
  std::size_t source_bytes = 0;
  PooledOutput output;
};

void sum_coded_bags(const CodedJob& job);

/// Rounds `[rows, dim]` floats into rows of the output that are `stride` values apart.
void narrow_rows(const float* values, std::size_t rows, std::size_t dim, PooledOutput output,
                 std::size_t stride);

}  // namespace holdall::detail
