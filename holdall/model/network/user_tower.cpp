#include "holdall/model/network/user_tower.h"

#include <cmath>

#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

// A block begins by changing little, so that the model starts out as its items' vectors say.
constexpr float kBranchGain = 0.5F;

Extent units_of(const ModelOptions& options, std::size_t times = 1) { return {times * options.dim}; }

}  // namespace

UserTower::Block::Block(NetworkLayout& layout, const std::string& name, const ModelOptions& options)
    : projection(layout, name + ".projection", units_of(options), units_of(options, 3)),
      distance_biases(layout.add_parameters(name + ".distance_biases",
                                            {static_cast<std::size_t>(options.heads)},
                                            {static_cast<std::size_t>(options.max_history)}, 0)),
      mixing(layout, name + ".mixing", units_of(options), units_of(options), kBranchGain),
      hidden(layout, name + ".hidden", units_of(options), std::span(&options.dim, 1), options.dropout),
      output(layout, name + ".output", units_of(options), units_of(options), kBranchGain),
      before_attention{layout.add_buffer(), layout.add_buffer()},
      before_hidden{layout.add_buffer(), layout.add_buffer()},
      projected(layout.add_buffer()),
      shares(layout.add_buffer()),
      attended(layout.add_buffer()) {}

UserTower::UserTower(const ModelOptions& options) : dim_(options.dim), dropout_(options.dropout) {
  for (int block = 0; options.kind == ModelKind::sasrec && block < options.blocks; ++block)
    blocks_.emplace_back(layout_, "block." + std::to_string(block), options);
}

void UserTower::initialise(std::span<float> parameters, std::uint64_t seed) const {
  layout_.initialise(parameters, seed);
  for (const Block& block : blocks_) {
    // Attention begins as a mean that favours recent items, and passes their values on unchanged.
    const Matrix biases = block.distance_biases.in(parameters.data());
    for (std::size_t head = 0; head < biases.rows; ++head) {
      for (std::size_t distance = 0; distance < biases.columns; ++distance)
        biases[head][distance] = -std::log1p(static_cast<float>(distance)) / 2;
    }
    const Matrix values = block.projection.weight().in(parameters.data()).from(2 * dim_);
    const Matrix mixing = block.mixing.weight().in(parameters.data());
    fill(values, 0);
    fill(mixing, 0);
    for (std::size_t unit = 0; unit < dim_; ++unit) values[unit][unit] = mixing[unit][unit] = 1;
  }
}

Matrix UserTower::normalised(Tile& tile, Norm norm, const Matrix& rows) const {
  const Matrix output = tile.buffer(norm.output, dim_);
  normalise(rows, output, std::sqrt(static_cast<float>(dim_)), kUntrainedLength,
            tile.buffers[norm.factors].resize(tile.rows));
  return output;
}

void UserTower::pass_back(Tile& tile, Norm norm, const Matrix& d_output, const Matrix& d_rows,
                          Write write) const {
  pass_back_through_normalising(tile.buffer(norm.output, dim_), std::sqrt(static_cast<float>(dim_)),
                                tile.buffers[norm.factors].data(), d_output, d_rows, write);
}

void UserTower::drop(Tile& tile, std::size_t layer, const Matrix& rows) const {
  drop_out(rows, tile.keys_of_layer(layer, dropout_), dropout_);
}

Attention UserTower::attention_of(Tile& tile, const Block& block,
                                  std::span<const std::uint32_t> places) const {
  const Matrix biases = block.distance_biases.in(tile.parameters);
  return {places, biases, tile.buffer(block.projected, 3 * dim_),
          tile.buffer(block.shares, biases.rows * biases.columns)};
}

void UserTower::forward_block(Tile& tile, const Block& block, std::span<const std::uint32_t> places,
                              const Matrix& rows) const {
  const Attention attention = attention_of(tile, block, places);
  const Matrix attended = tile.buffer(block.attended, dim_);
  const Matrix branch = tile.buffer(branch_, dim_);
  block.projection.forward(tile, normalised(tile, block.before_attention, rows), attention.inputs);
  attend(attention, attended);
  block.mixing.forward(tile, attended, branch);
  drop(tile, block.attended, branch);
  copy(branch, rows, Write::add);

  block.output.forward(tile, block.hidden.forward(tile, normalised(tile, block.before_hidden, rows)), branch);
  drop(tile, block.before_hidden.output, branch);
  copy(branch, rows, Write::add);
}

void UserTower::backward_block(Tile& tile, const Block& block, std::span<const std::uint32_t> places,
                               const Matrix& gradient) const {
  const Matrix d_branch = tile.buffer(branch_, dim_);
  const Matrix d_inner = tile.buffer(d_inner_, dim_);
  const Matrix before_hidden = tile.buffer(block.before_hidden.output, dim_);
  copy(gradient, d_branch);
  drop(tile, block.before_hidden.output, d_branch);
  block.output.backward(tile, block.hidden.output(tile, before_hidden), d_branch, d_inner);
  block.hidden.backward(tile, before_hidden, d_inner, d_branch, Write::replace);
  pass_back(tile, block.before_hidden, d_branch, gradient, Write::add);

  const Matrix d_projected = tile.buffer(d_projected_, 3 * dim_);
  const Matrix d_biases = block.distance_biases.in(tile.gradients);
  copy(gradient, d_branch);
  drop(tile, block.attended, d_branch);
  block.mixing.backward(tile, tile.buffer(block.attended, dim_), d_branch, d_inner);
  fill(d_projected, 0);
  fill(d_biases, 0);
  pass_back_through_attention(attention_of(tile, block, places), d_inner, d_projected, d_biases);
  block.projection.backward(tile, tile.buffer(block.before_attention.output, dim_), d_projected, d_branch);
  pass_back(tile, block.before_attention, d_branch, gradient, Write::add);
}

void UserTower::forward(Tile& tile, std::span<const std::uint32_t> places, float length,
                        const Matrix& rows) const {
  tile.buffers.resize(layout_.buffers);
  if (!blocks_.empty()) {
    copy(normalised(tile, first_, rows), rows);
    drop(tile, first_.output, rows);
  }
  for (const Block& block : blocks_) forward_block(tile, block, places, rows);
  normalise(rows, rows, length, kUntrainedLength, tile.buffers[last_factors_].resize(tile.rows));
}

void UserTower::backward(Tile& tile, std::span<const std::uint32_t> places, float length,
                         const Matrix& output, const Matrix& gradient) const {
  pass_back_through_normalising(output, length, tile.buffers[last_factors_].data(), gradient, gradient,
                                Write::replace);
  for (std::size_t block = blocks_.size(); block-- > 0;)
    backward_block(tile, blocks_[block], places, gradient);
  if (blocks_.empty()) return;
  drop(tile, first_.output, gradient);
  pass_back(tile, first_, gradient, gradient, Write::replace);
}

}  // namespace holdall::detail
