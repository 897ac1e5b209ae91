// Internal: the dense layers' loops over single values, on the best instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "holdall/model/network/matrix.h"

namespace holdall::detail {

/// ReLU. With `row_keys`, it then drops that share of the units and scales up the others.
void activate(const Matrix& y, std::span<const std::uint32_t> row_keys, float share);
/// A unit that was cut off or dropped is 0, so the output `y` is all the mask there is.
void pass_back_through_activation(const Matrix& y, float scale, const Matrix& dy);

/// A row of `input` holds `fields` vectors as wide as `sums`. This puts their sum there, and adds the dot
/// products of all their pairs, times `scale`, to `score`.
void add_pairwise_sum(const Matrix& input, std::size_t fields, float scale, const Matrix& sums,
                      const Matrix& score);
void add_pairwise_gradient(const Matrix& input, std::size_t fields, float scale, const Matrix& sums,
                           const Matrix& d_score, const Matrix& d_input);

/// Neighbouring fields of one width.
struct FieldRun {
  std::size_t count = 0;
  std::size_t width = 0;
};

/// Copies each field of each row. In `from` and `to`, fields start that many columns apart.
void copy_fields(FieldRun fields, const Matrix& from, std::size_t from_step, const Matrix& to,
                 std::size_t to_step);
/// Adds each field of `values`, times its one number in `factors`, to `sums`.
void add_scaled_fields(FieldRun fields, const Matrix& values, const Matrix& factors, const Matrix& sums);

}  // namespace holdall::detail
