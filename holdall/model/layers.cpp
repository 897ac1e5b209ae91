#include "holdall/model/layers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/random.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {
namespace {

void rectify(const Matrix& y) {
  for (std::size_t row = 0; row < y.rows; ++row) {
    // This order of arguments lets a NaN through, so that it shows in the loss.
    for (float& value : std::span(y[row], y.columns)) value = std::max(value, 0.0F);
  }
}

void drop_out(const Matrix& y, float share, std::span<const DropoutKey> keys, std::size_t layer) {
  const auto threshold = static_cast<std::int32_t>(share * 0x1p24F);
  const float scale = 1 / (1 - share);
  for (std::size_t row = 0; row < y.rows; ++row) {
    const auto row_key =
        static_cast<std::uint32_t>(random_bits(random_bits(keys[row].key, layer), keys[row].row));
    float* values = y[row];
    for (std::uint32_t column = 0; column < static_cast<std::uint32_t>(y.columns); ++column) {
      const std::uint32_t counter = row_key + column * 0x9E3779B9U;
      const auto noise = static_cast<std::int32_t>(((counter ^ (counter >> 15)) * 0x85EBCA6BU) >> 8);
      values[column] *= static_cast<float>(noise >= threshold ? 1 : 0) * scale;
    }
  }
}

}  // namespace

ParameterBlock NetworkLayout::add_parameters(std::string name, std::size_t rows, std::size_t columns,
                                             float init_bound) {
  blocks.push_back({std::move(name), parameters, rows, columns, init_bound});
  parameters += round_up(rows * columns, kCacheLine / sizeof(float));
  return blocks.back();
}

Linear::Linear(NetworkLayout& layout, const std::string& name, std::size_t inputs, std::size_t outputs,
               float gain)
    : weight_(layout.add_parameters(name + ".weight", inputs, outputs,
                                    gain / std::sqrt(static_cast<float>(inputs)))),
      bias_(layout.add_parameters(name + ".bias", 1, outputs, 0)) {}

void Linear::forward(const Tile& tile, const Matrix& x, const Matrix& y, Write write) const {
  // With stride 0, the one row of the bias stands for every row.
  copy({bias_.in(tile.parameters).data, y.rows, y.columns, 0}, y, write);
  multiply(x, weight_.in(tile.parameters), y, Write::add);
}

void Linear::backward(const Tile& tile, const Matrix& x, const Matrix& dy, const Matrix& dx,
                      Write write) const {
  multiply(x.t(), dy, weight_.in(tile.gradients));
  fill(bias_.in(tile.gradients), 0);
  copy(dy, {bias_.in(tile.gradients).data, dy.rows, dy.columns, 0}, Write::add);
  if (dx.columns != 0) multiply(dy, weight_.in(tile.parameters).t(), dx, write);
}

Mlp::Mlp(NetworkLayout& layout, const std::string& name, std::size_t inputs, std::span<const int> sizes,
         float dropout)
    : outputs_(inputs), dropout_(dropout) {
  for (const int size : sizes) {
    const Linear linear(layout, name + '.' + std::to_string(layers_.size()), std::exchange(outputs_, size),
                        size);
    layers_.push_back({linear, layout.add_buffer(), layout.add_buffer()});
  }
}

Matrix Mlp::forward(Tile& tile, const Matrix& x) const {
  Matrix input = x;
  for (const Layer& layer : layers_) {
    const Matrix y = tile.buffer(layer.output, layer.linear.outputs());
    layer.linear.forward(tile, input, y);
    rectify(y);
    if (!tile.dropout_keys.empty() && dropout_ > 0) drop_out(y, dropout_, tile.dropout_keys, layer.output);
    input = y;
  }
  return input;
}

Matrix Mlp::output(Tile& tile, const Matrix& x) const {
  return layers_.empty() ? x : tile.buffer(layers_.back().output, outputs_);
}

void Mlp::backward(Tile& tile, const Matrix& x, Matrix dy, const Matrix& dx, Write write) const {
  if (layers_.empty() && dx.columns != 0) copy(dy, dx, write);
  const float scale = tile.dropout_keys.empty() ? 1 : 1 / (1 - dropout_);
  for (std::size_t index = layers_.size(); index-- > 0;) {
    const Layer& layer = layers_[index];
    const Matrix y = tile.buffer(layer.output, layer.linear.outputs());
    // A unit that was cut off or dropped is 0, so the output is all the mask there is.
    for (std::size_t row = 0; row < y.rows; ++row) {
      std::transform(y[row], y[row] + y.columns, dy[row], dy[row],
                     [&](float value, float gradient) { return gradient * (value > 0 ? scale : 0.0F); });
    }
    if (index == 0) return layer.linear.backward(tile, x, dy, dx, write);
    const std::size_t inputs = layers_[index - 1].linear.outputs();
    const Matrix d_input = tile.buffer(layer.gradient, inputs);
    layer.linear.backward(tile, tile.buffer(layers_[index - 1].output, inputs), dy, d_input);
    dy = d_input;
  }
}

}  // namespace holdall::detail
