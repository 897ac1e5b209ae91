#include "holdall/model/network/multi_label.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace holdall::detail {

namespace {

void softmax(std::span<float> values) {
  const float highest = std::ranges::max(values);
  float sum = 0;
  for (float& value : values) sum += value = std::exp(value - highest);
  for (float& value : values) value /= sum;
}

// An output's head is linear, so it scores each expert, and the gate mixes those scores. That takes fewer
// steps than to mix the experts' units.
class GatedExperts final : public InteractionLayer {
 public:
  GatedExperts(const ModelOptions& options, Extent inputs, std::size_t outputs, NetworkLayout& layout)
      : count_(options.experts),
        units_(options.hidden.back()),
        shared_(layout, "deep", inputs, std::span(options.hidden).first(options.hidden.size() - 1),
                options.dropout),
        experts_(layout, "experts", shared_.outputs(), std::array{options.experts * options.hidden.back()},
                 options.dropout),
        gates_(layout, "gates", shared_.outputs(), {outputs * count_}, 0),
        head_(layout, "experts.head", {units_}, {outputs}) {
    for (std::size_t& buffer : buffers_) buffer = layout.add_buffer();
  }

  void forward(Tile& tile, const Matrix& input, const Matrix& score) const override {
    const Matrix bottom = shared_.forward(tile, input);
    const Matrix gates = tile.buffer(buffers_[kGates], gates_.outputs());
    gates_.forward(tile, bottom, gates);
    const Matrix units = by_expert(tile, kUnits, units_);
    copy(experts_.forward(tile, bottom), by_example(units));
    const Matrix votes = by_expert(tile, kVotes, score.columns);
    head_.forward(tile, units, votes);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      for (std::size_t output = 0; output < score.columns; ++output) {
        const std::span gate(gates[row] + output * count_, count_);
        softmax(gate);
        for (std::size_t expert = 0; expert < count_; ++expert)
          score[row][output] += gate[expert] * votes[row * count_ + expert][output];
      }
    }
  }

  void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                const Matrix& d_input) const override {
    const Matrix gates = tile.buffer(buffers_[kGates], gates_.outputs());
    const Matrix d_gates = tile.buffer(buffers_[kGateGradient], gates_.outputs());
    const Matrix votes = by_expert(tile, kVotes, d_score.columns);
    const Matrix d_votes = by_expert(tile, kVoteGradient, d_score.columns);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      for (std::size_t output = 0; output < d_score.columns; ++output) {
        const float* const gate = gates[row] + output * count_;
        float mixed = 0;
        for (std::size_t expert = 0; expert < count_; ++expert)
          mixed += gate[expert] * votes[row * count_ + expert][output];
        for (std::size_t expert = 0; expert < count_; ++expert) {
          const float slope = d_votes[row * count_ + expert][output] = d_score[row][output] * gate[expert];
          d_gates[row][output * count_ + expert] = slope * (votes[row * count_ + expert][output] - mixed);
        }
      }
    }
    const Matrix d_units = by_expert(tile, kUnitGradient, units_);
    head_.backward(tile, by_expert(tile, kUnits, units_), d_votes, d_units);
    const Matrix bottom = shared_.output(tile, input);
    const Matrix d_bottom = tile.buffer(buffers_[kBottomGradient], bottom.columns);
    gates_.backward(tile, bottom, d_gates, d_bottom);
    experts_.backward(tile, bottom, by_example(d_units), d_bottom, Write::add);
    shared_.backward(tile, input, d_bottom, d_input, Write::add);
  }

 private:
  enum Buffer : std::uint8_t {
    kGates,
    kGateGradient,
    kUnits,
    kUnitGradient,
    kVotes,
    kVoteGradient,
    kBottomGradient,
    kBuffers
  };

  // A row for each example and expert, without padding.
  Matrix by_expert(Tile& tile, Buffer buffer, std::size_t columns) const {
    return {tile.buffers[buffers_.at(buffer)].resize(tile.rows * count_ * columns), tile.rows * count_,
            columns, columns};
  }

  Matrix by_example(const Matrix& rows) const {
    return {rows.data, rows.rows / count_, count_ * rows.columns, count_ * rows.columns};
  }

  std::size_t count_;
  std::size_t units_;
  Mlp shared_;
  Mlp experts_;
  Linear gates_;
  Linear head_;
  std::array<std::size_t, kBuffers> buffers_{};
};

// The factors are 1 plus the weights of a linear layer, so that each output starts as a plain machine.
class WeightedPairs final : public InteractionLayer {
 public:
  WeightedPairs(const InteractionShape& shape, NetworkLayout& layout)
      : shape_(shape),
        factors_(layout, "pairs", {shape.dim}, {shape.outputs}, 0),
        sums_(layout.add_field_sum({FieldSumKind::embeddings, shape.dim})),
        squares_(layout.add_field_sum({FieldSumKind::squares, shape.dim})),
        pairs_(layout.add_buffer()),
        d_pairs_(layout.add_buffer()) {}

  void forward(Tile& tile, const Matrix&, const Matrix& score) const override {
    const std::size_t dim = shape_.dim;
    const Matrix pairs = tile.buffer(pairs_, dim);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      const float* __restrict sum = tile.field_sums[sums_][row];
      const float* __restrict squares = tile.field_sums[squares_][row];
      float* __restrict products = pairs[row];
      for (std::size_t i = 0; i < dim; ++i)
        products[i] = shape_.form.pair_scale / 2 * (sum[i] * sum[i] - squares[i]);
      const float plain = std::accumulate(products, products + dim, 0.0F);
      for (std::size_t output = 0; output < score.columns; ++output) score[row][output] += plain;
    }
    factors_.forward(tile, pairs, score, Write::add);
  }

  void backward(Tile& tile, const Matrix&, const Matrix& d_score, const Matrix&) const override {
    const std::size_t dim = shape_.dim;
    const Matrix d_pairs = tile.buffer(d_pairs_, dim);
    factors_.backward(tile, tile.buffer(pairs_, dim), d_score, d_pairs);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      const float plain = std::accumulate(d_score[row], d_score[row] + d_score.columns, 0.0F);
      const float* __restrict sum = tile.field_sums[sums_][row];
      float* __restrict d_sum = tile.d_field_sums[sums_][row];
      float* __restrict d_squares = tile.d_field_sums[squares_][row];
      for (std::size_t i = 0; i < dim; ++i) {
        const float slope = shape_.form.pair_scale * (d_pairs[row][i] + plain);
        d_sum[i] = slope * sum[i];
        d_squares[i] = -slope / 2;
      }
    }
  }

 private:
  InteractionShape shape_;
  Linear factors_;
  std::size_t sums_;
  std::size_t squares_;
  std::size_t pairs_;
  std::size_t d_pairs_;
};

}  // namespace

std::unique_ptr<InteractionLayer> make_gated_experts(const ModelOptions& options, Extent inputs,
                                                     std::size_t outputs, NetworkLayout& layout) {
  return std::make_unique<GatedExperts>(options, inputs, outputs, layout);
}

std::unique_ptr<InteractionLayer> make_weighted_pairs(const InteractionShape& shape, NetworkLayout& layout) {
  return std::make_unique<WeightedPairs>(shape, layout);
}

}  // namespace holdall::detail
