// Internal: the loops of the field pass, on the best instruction set. No row of a result depends on how many
// other rows there are, or on its place among them.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/model/network/field_batch.h"
#include "holdall/model/network/matrix.h"

namespace holdall::detail {

/// The terms of some rows that need no weights, or their gradients. An empty one is left out.
struct PlainTerms {
  Matrix embeddings;
  /// Of each value, or in one column their sum.
  Matrix squares;
  Matrix first_order;
};

void write_plain_terms(const Matrix& embeddings, const Matrix& first_order, const PlainTerms& terms);
void write_plain_gradients(const PlainTerms& d_terms, const Matrix& embeddings, const Matrix& d_embeddings,
                           const Matrix& d_first_order);

// These two work on whole vectors, so their matrices must be padded as by `matrix_in`.

/// Each example gets the sum of its row of each field, in their order. Field f's rows start at `starts[f]`.
void sum_slots(const Matrix& terms, std::span<const std::uint32_t> starts, Slots slots, const Matrix& sums,
               Write write);
/// Adds each row of `from`, in their order, to the row of `to` that its slot names.
void add_whole_rows_to_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to);

/// The same for any matrices.
void add_rows_to_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to);
/// Each row of `to` gets the row of `from` that its slot names.
void copy_rows_from_slots(const Matrix& from, const std::uint32_t* slots, const Matrix& to);

/// Adds each row of `values`, times its factor, to `sums`.
void add_scaled_rows(const Matrix& values, const float* factors, const Matrix& sums);

}  // namespace holdall::detail
