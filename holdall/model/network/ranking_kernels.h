// Internal: a recommender's loops over single values, on the best instruction set.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/model/network/matrix.h"

namespace holdall::detail {

/// Lists of a matrix's rows, each with a factor.
struct RowBags {
  struct Use {
    std::uint32_t row = 0;
    float factor = 1;
  };

  std::size_t size() const { return offsets.size() - 1; }
  std::span<const Use> operator[](std::size_t bag) const {
    return std::span(uses).subspan(offsets[bag], offsets[bag + 1] - offsets[bag]);
  }
  void end_bag() { offsets.push_back(uses.size()); }
  void clear() {
    uses.clear();
    offsets.assign(1, 0);
  }

  std::vector<Use> uses;
  std::vector<std::size_t> offsets = {0};
};

/// Row r of `sums` gets bag `first_bag + r` of the rows of `source`, added in their order.
void sum_bags(const RowBags& bags, std::size_t first_bag, const Matrix& source, const Matrix& sums,
              Write write);

/// Gives each row the length `length`. One that is not well above `least` in length stays shorter. `factors`
/// gets what each was multiplied by. `y` may be `x`.
void normalise(const Matrix& x, const Matrix& y, float length, float least, float* factors);
/// `dx` may be `dy`.
void pass_back_through_normalising(const Matrix& y, float length, const float* factors, const Matrix& dy,
                                   const Matrix& dx, Write write);

/// Drops that share of the units, and scales up the others. The same keys drop the same units of a gradient.
void drop_out(const Matrix& y, std::span<const std::uint32_t> row_keys, float share);

/// Replaces each score by exp(score + bias), and returns their sum.
float exponentiate(std::span<float> scores, const float* biases);
float product_of_rows(const float* left, const float* right, std::size_t count);

/// Each row attends to itself and to the earlier rows of its sequence.
struct Attention {
  /// Each row's place in its sequence, from 0.
  std::span<const std::uint32_t> places;
  /// `[heads, longest sequence]`: what is added to a score, by the distance between its two rows.
  Matrix distance_biases;
  /// A row's query, key and value, side by side.
  Matrix inputs;
  /// For each row and head, by distance.
  Matrix shares;
};

void attend(const Attention& attention, const Matrix& output);
/// Adds to `d_inputs` and `d_biases`.
void pass_back_through_attention(const Attention& attention, const Matrix& d_output, const Matrix& d_inputs,
                                 const Matrix& d_biases);

}  // namespace holdall::detail
