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
  /// This many inputs, the first ones, are embeddings that the field pass multiplies.
  std::size_t by_field = 0;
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

enum class FieldSumKind : std::uint8_t { product, embeddings, squares, first_order };

/// For each example, the sum over the fields of some function of the field's row.
struct FieldSum {
  FieldSumKind kind = FieldSumKind::product;
  std::size_t columns = 0;
  /// Of a product. Each field has a block of its rows.
  ParameterBlock weight;
};

/// Some neighbours in the flat array.
struct ParameterRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// Hands out parameters and buffers while a network is put together.
struct NetworkLayout {
  ParameterBlock add_parameters(std::string name, Extent rows, Extent columns, float init_bound);
  std::size_t add_buffer() { return buffers++; }
  /// Returns its index in a tile's `field_sums`.
  std::size_t add_field_sum(FieldSum sum);
  void initialise(std::span<float> flat, std::uint64_t seed) const;

  std::vector<ParameterBlock> blocks;
  std::size_t parameters = 0;
  std::size_t buffers = 0;
  std::vector<FieldSum> field_sums;
  /// The parameters that get one gradient from the field pass, and none from the tiles.
  std::vector<ParameterRange> field_parameters;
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
  /// The rest comes from the field pass. A backward pass replaces the gradients.
  std::vector<Matrix> field_sums;
  std::vector<Matrix> d_field_sums;
  /// All embeddings side by side, with room for the quantiles. Empty unless a layer takes them.
  Matrix input;
  Matrix d_input;
  Scratch<float> input_memory;
};

/// y = x W + b. If some inputs are multiplied by field, `x` holds only the others, and `dx` is not written.
class Linear {
 public:
  Linear(NetworkLayout& layout, const std::string& name, Extent inputs, Extent outputs, float gain = 1);

  void forward(const Tile& tile, const Matrix& x, const Matrix& y, Write write = Write::replace) const;
  /// An empty `dx` is skipped.
  void backward(const Tile& tile, const Matrix& x, const Matrix& dy, const Matrix& dx,
                Write write = Write::replace) const;

  std::size_t outputs() const { return weight_.columns; }
  const ParameterBlock& weight() const { return weight_; }
  const ParameterBlock& bias() const { return bias_; }

 private:
  Matrix own_weights(float* flat) const;

  ParameterBlock weight_;
  ParameterBlock bias_;
  std::size_t by_field_;
  std::size_t field_sum_ = 0;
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
