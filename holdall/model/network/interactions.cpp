#include "holdall/model/network/interactions.h"

#include <algorithm>
#include <array>

#include "holdall/model/network/dense_kernels.h"
#include "holdall/model/network/multi_label.h"

namespace holdall::detail {
namespace {

// The factorisation machine: the sum of the dot products of all pairs of fields. That is half of the square
// of their sum, less the sum of their squares.
class PairwiseSum final : public InteractionLayer {
 public:
  PairwiseSum(const InteractionShape& shape, NetworkLayout& layout)
      : scale_(shape.form.pair_scale),
        sums_(layout.add_field_sum({FieldSumKind::embeddings, shape.dim})),
        squares_(layout.add_field_sum({FieldSumKind::squares, 1})) {}

  void forward(Tile& tile, const Matrix&, const Matrix& score) const override {
    add_pairwise_sum(tile.field_sums[sums_], tile.field_sums[squares_], scale_, score);
  }

  void backward(Tile& tile, const Matrix&, const Matrix& d_score, const Matrix&) const override {
    write_pairwise_gradient(tile.field_sums[sums_], scale_, d_score, tile.d_field_sums[sums_],
                            tile.d_field_sums[squares_]);
  }

 private:
  float scale_;
  std::size_t sums_;
  std::size_t squares_;
};

// Hidden layers, and a head with the outputs.
class Deep final : public InteractionLayer {
 public:
  Deep(const ModelOptions& options, Extent inputs, std::size_t outputs, NetworkLayout& layout)
      : mlp_(layout, "deep", inputs, options.hidden, options.dropout),
        head_(layout, "deep.head", mlp_.outputs(), {outputs}),
        d_hidden_(layout.add_buffer()) {}

  void forward(Tile& tile, const Matrix& input, const Matrix& score) const override {
    head_.forward(tile, mlp_.forward(tile, input), score, Write::add);
  }

  void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                const Matrix& d_input) const override {
    const Matrix d_hidden = tile.buffer(d_hidden_, mlp_.outputs().size);
    head_.backward(tile, mlp_.output(tile, input), d_score, d_hidden);
    mlp_.backward(tile, input, d_hidden, d_input, Write::add);
  }

 private:
  Mlp mlp_;
  Linear head_;
  std::size_t d_hidden_;
};

std::unique_ptr<InteractionLayer> make_deep(const ModelOptions& options, Extent inputs, std::size_t outputs,
                                            NetworkLayout& layout) {
  if (outputs > 1 && !options.hidden.empty()) return make_gated_experts(options, inputs, outputs, layout);
  return std::make_unique<Deep>(options, inputs, outputs, layout);
}

// A linear layer from the embeddings to each output. It lets a rare label use what the common ones do not.
class DirectLayer final : public InteractionLayer {
 public:
  DirectLayer(Extent inputs, std::size_t outputs, NetworkLayout& layout)
      : layer_(layout, "direct", inputs, {outputs}, 1 / kGain), scaled_(layout.add_buffer()) {}

  void forward(Tile& tile, const Matrix& input, const Matrix& score) const override {
    const Matrix own = tile.buffer(scaled_, score.columns);
    layer_.forward(tile, input, own);
    amplify(own);
    copy(own, score, Write::add);
  }

  void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                const Matrix& d_input) const override {
    const Matrix d_own = tile.buffer(scaled_, d_score.columns);
    copy(d_score, d_own);
    amplify(d_own);
    layer_.backward(tile, input, d_own, d_input, Write::add);
  }

 private:
  // With it, this one layer learns about as fast as the hidden ones do together.
  static constexpr float kGain = 4;

  static void amplify(const Matrix& values) {
    for (std::size_t row = 0; row < values.rows; ++row) {
      for (float& value : std::span(values[row], values.columns)) value *= kGain;
    }
  }

  Linear layer_;
  std::size_t scaled_;
};

// DLRM. The numbers pass through a bottom network and become one more field. The top network gets that
// field and the dot product of each pair of fields.
class PairwiseDots final : public InteractionLayer {
 public:
  PairwiseDots(const ModelOptions& options, const InteractionShape& shape, NetworkLayout& layout)
      : shape_(shape),
        bottom_width_(shape.bottom_width()),
        vectors_(shape.vectors()),
        top_inputs_(shape.place_of_pair(vectors_, 0)),
        bottom_(layout, "bottom", {shape.numbers, ExtentKind::numbers}, bottom_sizes(shape), 0),
        top_(make_deep(options, {top_inputs_, ExtentKind::pairs}, shape.outputs, layout)) {
    for (std::size_t& buffer : buffers_) buffer = layout.add_buffer();
  }

  bool takes_embeddings() const override { return true; }

  void forward(Tile& tile, const Matrix& input, const Matrix& score) const override {
    const std::size_t embedded = shape_.fields * shape_.dim;
    const Matrix all = tile.buffer(buffers_[kAll], vectors_ * shape_.dim);
    const Matrix top = tile.buffer(buffers_[kTop], top_inputs_);
    copy(input.slice(0, embedded), all);
    const Matrix bottom = bottom_.forward(tile, input.slice(embedded, shape_.numbers));
    copy(bottom, all.slice(embedded, bottom_width_));
    copy(bottom, top);
    const Matrix dots = matrix_in(tile.buffers[buffers_[kDots]], vectors_, vectors_);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      multiply(vectors_of(all, row), vectors_of(all, row).t(), dots);
      float* next = top[row] + bottom_width_;
      for (std::size_t i = 0; i < vectors_; ++i) next = std::copy_n(dots[i], i + 1, next);
    }
    top_->forward(tile, top, score);
  }

  void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                const Matrix& d_input) const override {
    const std::size_t embedded = shape_.fields * shape_.dim;
    const Matrix all = tile.buffer(buffers_[kAll], vectors_ * shape_.dim);
    const Matrix d_all = tile.buffer(buffers_[kAllGradient], all.columns);
    const Matrix d_top = tile.buffer(buffers_[kTopGradient], top_inputs_);
    fill(d_top, 0);
    top_->backward(tile, tile.buffer(buffers_[kTop], top_inputs_), d_score, d_top);
    const Matrix d_dots = matrix_in(tile.buffers[buffers_[kDots]], vectors_, vectors_);
    for (std::size_t row = 0; row < tile.rows; ++row) {
      const float* next = d_top[row] + bottom_width_;
      for (std::size_t i = 0; i < vectors_; ++i) {
        for (std::size_t j = 0; j < i; ++j) d_dots[i][j] = d_dots[j][i] = *next++;
        d_dots[i][i] = 2 * *next++;
      }
      multiply(d_dots, vectors_of(all, row), vectors_of(d_all, row));
    }
    copy(d_all.slice(0, embedded), d_input, Write::add);
    const Matrix d_bottom = d_all.slice(embedded, bottom_width_);
    copy(d_top.slice(0, bottom_width_), d_bottom, Write::add);
    bottom_.backward(tile, input.slice(embedded, shape_.numbers), d_bottom, {}, Write::add);
  }

 private:
  enum Buffer : std::uint8_t { kAll, kAllGradient, kTop, kTopGradient, kDots, kBuffers };

  static std::vector<int> bottom_sizes(const InteractionShape& shape) {
    return shape.numbers != 0 ? std::vector{64, static_cast<int>(shape.dim)} : std::vector<int>();
  }
  Matrix vectors_of(const Matrix& all, std::size_t row) const {
    return {all[row], vectors_, shape_.dim, shape_.dim};
  }

  InteractionShape shape_;
  std::size_t bottom_width_;
  std::size_t vectors_;
  std::size_t top_inputs_;
  Mlp bottom_;
  std::unique_ptr<InteractionLayer> top_;
  std::array<std::size_t, kBuffers> buffers_{};
};

// DCN-V2's cross network of low rank: x' = input * up(down(x)) + x, element by element.
class Cross final : public InteractionLayer {
 public:
  Cross(const ModelOptions& options, Extent width, std::size_t outputs, NetworkLayout& layout)
      : head_(layout, "cross.head", width, {outputs}),
        d_x_(layout.add_buffer()),
        d_gate_(layout.add_buffer()),
        d_low_(layout.add_buffer()) {
    const Extent rank{static_cast<std::size_t>(options.cross_rank)};
    for (int index = 0; index < options.cross_layers; ++index) {
      const std::string name = "cross." + std::to_string(index);
      layers_.push_back({Linear(layout, name + ".down", width, rank),
                         Linear(layout, name + ".up", rank, width), layout.add_buffer(), layout.add_buffer(),
                         layout.add_buffer()});
    }
  }

  bool takes_embeddings() const override { return true; }

  void forward(Tile& tile, const Matrix& input, const Matrix& score) const override {
    Matrix x = input;
    for (const Layer& layer : layers_) {
      const Matrix low = tile.buffer(layer.low, layer.down.outputs());
      const Matrix gate = tile.buffer(layer.gate, input.columns);
      const Matrix next = tile.buffer(layer.output, input.columns);
      layer.down.forward(tile, x, low);
      layer.up.forward(tile, low, gate);
      copy(x, next);
      add_product(input, gate, next);
      x = next;
    }
    head_.forward(tile, x, score, Write::add);
  }

  void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                const Matrix& d_input) const override {
    const std::size_t width = input.columns;
    const Matrix d_x = tile.buffer(d_x_, width);
    const Matrix d_gate = tile.buffer(d_gate_, width);
    head_.backward(tile, tile.buffer(layers_.back().output, width), d_score, d_x);
    for (std::size_t index = layers_.size(); index-- > 0;) {
      const Layer& layer = layers_[index];
      const Matrix d_low = tile.buffer(d_low_, layer.down.outputs());
      add_product(d_x, tile.buffer(layer.gate, width), d_input);
      fill(d_gate, 0);
      add_product(d_x, input, d_gate);
      layer.up.backward(tile, tile.buffer(layer.low, layer.down.outputs()), d_gate, d_low);
      layer.down.backward(tile, index == 0 ? input : tile.buffer(layers_[index - 1].output, width), d_low,
                          d_x, Write::add);
    }
    copy(d_x, d_input, Write::add);
  }

 private:
  struct Layer {
    Linear down;
    Linear up;
    std::size_t low;
    std::size_t gate;
    std::size_t output;
  };

  static void add_product(const Matrix& left, const Matrix& right, const Matrix& sum) {
    for (std::size_t row = 0; row < sum.rows; ++row) {
      float* __restrict values = sum[row];
      for (std::size_t column = 0; column < sum.columns; ++column)
        values[column] += left[row][column] * right[row][column];
    }
  }

  Linear head_;
  std::size_t d_x_;
  std::size_t d_gate_;
  std::size_t d_low_;
  std::vector<Layer> layers_;
};

}  // namespace

std::vector<std::unique_ptr<InteractionLayer>> make_interactions(const ModelOptions& options,
                                                                 const InteractionShape& shape,
                                                                 NetworkLayout& layout) {
  using enum ModelKind;
  const ModelKind kind = options.kind;
  const Extent inputs{shape.inputs(), ExtentKind::inputs};
  const Extent by_field{inputs.size, inputs.kind, shape.fields * shape.dim};
  std::vector<std::unique_ptr<InteractionLayer>> terms;
  if (kind == fm || kind == deepfm)
    terms.push_back(shape.outputs == 1 ? std::make_unique<PairwiseSum>(shape, layout)
                                       : make_weighted_pairs(shape, layout));
  if (kind == deepfm || kind == dcnv2) terms.push_back(make_deep(options, by_field, shape.outputs, layout));
  if (shape.form.has_direct_layer)
    terms.push_back(std::make_unique<DirectLayer>(by_field, shape.outputs, layout));
  if (kind == dlrm) terms.push_back(std::make_unique<PairwiseDots>(options, shape, layout));
  if (kind == dcnv2) terms.push_back(std::make_unique<Cross>(options, inputs, shape.outputs, layout));
  return terms;
}

}  // namespace holdall::detail
