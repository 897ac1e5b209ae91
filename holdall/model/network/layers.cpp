#include "holdall/model/network/layers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/random.h"
#include "holdall/base/round_up.h"
#include "holdall/model/network/dense_kernels.h"

namespace holdall::detail {

ParameterBlock NetworkLayout::add_parameters(std::string name, Extent rows, Extent columns,
                                             float init_bound) {
  blocks.push_back(
      {std::move(name), parameters, rows.size, columns.size, init_bound, rows.kind, columns.kind});
  parameters += round_up(rows.size * columns.size, kCacheLine / sizeof(float));
  return blocks.back();
}

std::size_t NetworkLayout::add_field_sum(FieldSum sum) {
  field_sums.push_back(std::move(sum));
  return field_sums.size() - 1;
}

void NetworkLayout::initialise(std::span<float> flat, std::uint64_t seed) const {
  for (const ParameterBlock& block : blocks) {
    RandomStream random(random_bits(seed, 'd', block.offset));
    for (float& value : flat.subspan(block.offset, block.rows * block.columns))
      value = random.symmetric(block.init_bound);
  }
}

std::span<const std::uint32_t> Tile::keys_of_layer(std::size_t layer, float dropout) {
  layer_keys.clear();
  for (const auto [key, row] : std::span(dropout_keys).first(dropout > 0 ? dropout_keys.size() : 0))
    layer_keys.push_back(static_cast<std::uint32_t>(random_bits(random_bits(key, layer), row)));
  return layer_keys;
}

Linear::Linear(NetworkLayout& layout, const std::string& name, Extent inputs, Extent outputs, float gain)
    : weight_(layout.add_parameters(name + ".weight", inputs, outputs,
                                    gain / std::sqrt(static_cast<float>(inputs.size)))),
      bias_(layout.add_parameters(name + ".bias", {1}, outputs, 0)),
      by_field_(inputs.by_field) {
  if (by_field_ == 0) return;
  field_sum_ = layout.add_field_sum({FieldSumKind::product, outputs.size, weight_});
  layout.field_parameters.push_back({weight_.offset, weight_.offset + by_field_ * outputs.size});
}

Matrix Linear::own_weights(float* flat) const {
  return weight_.in(flat).some_rows(by_field_, weight_.rows - by_field_);
}

void Linear::forward(const Tile& tile, const Matrix& x, const Matrix& y, Write write) const {
  copy(bias_.in(tile.parameters).repeated(y.rows), y, write);
  if (by_field_ != 0) copy(tile.field_sums[field_sum_], y, Write::add);
  if (x.columns != 0) multiply(x, own_weights(tile.parameters), y, Write::add);
}

void Linear::backward(const Tile& tile, const Matrix& x, const Matrix& dy, const Matrix& dx,
                      Write write) const {
  if (x.columns != 0) multiply(x.t(), dy, own_weights(tile.gradients));
  fill(bias_.in(tile.gradients), 0);
  copy(dy, bias_.in(tile.gradients).repeated(dy.rows), Write::add);
  if (by_field_ != 0) return copy(dy, tile.d_field_sums[field_sum_]);
  if (dx.columns != 0) multiply(dy, weight_.in(tile.parameters).t(), dx, write);
}

Mlp::Mlp(NetworkLayout& layout, const std::string& name, Extent inputs, std::span<const int> sizes,
         float dropout)
    : outputs_(inputs), dropout_(dropout) {
  for (const int size : sizes) {
    const Extent units{static_cast<std::size_t>(size)};
    const Linear linear(layout, name + '.' + std::to_string(layers_.size()), std::exchange(outputs_, units),
                        units);
    layers_.push_back({linear, layout.add_buffer(), layout.add_buffer()});
  }
}

Matrix Mlp::forward(Tile& tile, const Matrix& x) const {
  Matrix input = x;
  for (const Layer& layer : layers_) {
    const Matrix y = tile.buffer(layer.output, layer.linear.outputs());
    layer.linear.forward(tile, input, y);
    activate(y, tile.keys_of_layer(layer.output, dropout_), dropout_);
    input = y;
  }
  return input;
}

Matrix Mlp::output(Tile& tile, const Matrix& x) const {
  return layers_.empty() ? x : tile.buffer(layers_.back().output, outputs_.size);
}

void Mlp::backward(Tile& tile, const Matrix& x, Matrix dy, const Matrix& dx, Write write) const {
  if (layers_.empty() && dx.columns != 0) copy(dy, dx, write);
  const float scale = tile.dropout_keys.empty() ? 1 : 1 / (1 - dropout_);
  for (std::size_t index = layers_.size(); index-- > 0;) {
    const Layer& layer = layers_[index];
    pass_back_through_activation(tile.buffer(layer.output, layer.linear.outputs()), scale, dy);
    if (index == 0) return layer.linear.backward(tile, x, dy, dx, write);
    const std::size_t inputs = layers_[index - 1].linear.outputs();
    const Matrix d_input = tile.buffer(layer.gradient, inputs);
    layer.linear.backward(tile, tile.buffer(layers_[index - 1].output, inputs), dy, d_input);
    dy = d_input;
  }
}

}  // namespace holdall::detail
