// Internal: the dense layers. They own no memory: parameters lie in one flat array, and each tile of a
// batch has its own gradients and buffers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/model/network/matrix.h"

namespace holdall::detail {

/// What the rows or the columns of a matrix of parameters stand for. All but `fixed` grow with the features.
enum class ExtentKind : std::uint8_t { fixed, inputs, numbers, pairs };

struct Extent {
  std::size_t size = 0;
  ExtentKind kind = ExtentKind::fixed;
};

/// A named matrix within the flat array.
struct ParameterBlock {
  std::string name;
  std::size_t offset = 0;
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// It starts uniform in (-init_bound, init_bound).
  float init_bound = 0;
  ExtentKind row_kind = ExtentKind::fixed;
  ExtentKind column_kind = ExtentKind::fixed;

  Matrix in(float* flat) const { return {flat + offset, rows, columns, columns}; }
};

/// Hands out parameters and buffers while a network is put together.
struct NetworkLayout {
  ParameterBlock add_parameters(std::string name, Extent rows, Extent columns, float init_bound);
  std::size_t add_buffer() { return buffers++; }
  void initialise(std::span<float> flat, std::uint64_t seed) const;

  std::vector<ParameterBlock> blocks;
  std::size_t parameters = 0;
  std::size_t buffers = 0;
};

/// Decides which units of an example are dropped.
struct DropoutKey {
  std::uint64_t key = 0;
  std::uint64_t row = 0;
};

/// What one thread needs to take some rows of a batch through the network.
struct Tile {
  Matrix buffer(std::size_t index, std::size_t columns) { return matrix_in(buffers[index], rows, columns); }
  /// Each row's key for the layer with this buffer. It is empty if no unit is to be dropped.
  std::span<const std::uint32_t> keys_of_layer(std::size_t layer, float dropout);

  std::size_t rows = 0;
  float* parameters = nullptr;
  /// A backward pass replaces each layer's part of these.
  float* gradients = nullptr;
  /// One for each row in training, and otherwise empty.
  std::vector<DropoutKey> dropout_keys;
  /// Working space for those keys of one layer.
  std::vector<std::uint32_t> layer_keys;
  std::vector<Scratch<float>> buffers;
};

/// y = x W + b.
class Linear {
 public:
  Linear(NetworkLayout& layout, const std::string& name, Extent inputs, Extent outputs, float gain = 1);

  void forward(const Tile& tile, const Matrix& x, const Matrix& y, Write write = Write::replace) const;
  /// An empty `dx` is skipped.
  void backward(const Tile& tile, const Matrix& x, const Matrix& dy, const Matrix& dx,
                Write write = Write::replace) const;

  std::size_t outputs() const { return weight_.columns; }
  const ParameterBlock& weight() const { return weight_; }

 private:
  ParameterBlock weight_;
  ParameterBlock bias_;
};

/// Linear layers, each followed by ReLU and dropout. With none, it passes its input on.
class Mlp {
 public:
  Mlp(NetworkLayout& layout, const std::string& name, Extent inputs, std::span<const int> sizes,
      float dropout);

  Matrix forward(Tile& tile, const Matrix& x) const;
  /// What `forward` returned.
  Matrix output(Tile& tile, const Matrix& x) const;
  /// Overwrites `dy`. An empty `dx` is skipped.
  void backward(Tile& tile, const Matrix& x, Matrix dy, const Matrix& dx, Write write) const;

  Extent outputs() const { return outputs_; }

 private:
  struct Layer {
    Linear linear;
    std::size_t output;
    std::size_t gradient;
  };
  std::vector<Layer> layers_;
  Extent outputs_;
  float dropout_;
};

}  // namespace holdall::detail
