// Internal: from the pooled rows of users' histories to their vectors.
#pragma once

#include <span>
#include <vector>

#include "holdall/model/network/layers.h"
#include "holdall/model/network/ranking_kernels.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// An item's vector that is no longer than this is one that training has hardly touched. It stays short when
/// it is normalised, so that its chance direction gives it no high score.
inline constexpr float kUntrainedLength = 0.05F;

/// For `two_tower` a row is a whole history, and the tower only normalises it. For `sasrec` a row is one item
/// of a sequence, and blocks of causal self-attention come first.
class UserTower {
 public:
  explicit UserTower(const ModelOptions& options);

  /// In place. `places` has each row's place in its sequence. The results have the length `length`.
  void forward(Tile& tile, std::span<const std::uint32_t> places, float length, const Matrix& rows) const;
  /// In place, after `forward` on the same tile has left `output`. It writes `tile.gradients`.
  void backward(Tile& tile, std::span<const std::uint32_t> places, float length, const Matrix& output,
                const Matrix& gradient) const;

  void initialise(std::span<float> parameters, std::uint64_t seed) const;
  const NetworkLayout& layout() const { return layout_; }

 private:
  /// The buffers of a normalised copy, and of its factors.
  struct Norm {
    std::size_t output;
    std::size_t factors;
  };
  struct Block {
    Block(NetworkLayout& layout, const std::string& name, const ModelOptions& options);

    Linear projection;
    ParameterBlock distance_biases;
    Linear mixing;
    Mlp hidden;
    Linear output;
    Norm before_attention;
    Norm before_hidden;
    std::size_t projected;
    std::size_t shares;
    std::size_t attended;
  };

  Matrix normalised(Tile& tile, Norm norm, const Matrix& rows) const;
  void pass_back(Tile& tile, Norm norm, const Matrix& d_output, const Matrix& d_rows, Write write) const;
  /// `layer` tells its units from those of other layers.
  void drop(Tile& tile, std::size_t layer, const Matrix& rows) const;
  Attention attention_of(Tile& tile, const Block& block, std::span<const std::uint32_t> places) const;
  void forward_block(Tile& tile, const Block& block, std::span<const std::uint32_t> places,
                     const Matrix& rows) const;
  void backward_block(Tile& tile, const Block& block, std::span<const std::uint32_t> places,
                      const Matrix& gradient) const;

  std::size_t dim_;
  float dropout_;
  NetworkLayout layout_;
  std::vector<Block> blocks_;
  Norm first_{layout_.add_buffer(), layout_.add_buffer()};
  std::size_t last_factors_ = layout_.add_buffer();
  /// Working space.
  std::size_t branch_ = layout_.add_buffer();
  std::size_t d_inner_ = layout_.add_buffer();
  std::size_t d_projected_ = layout_.add_buffer();
};

}  // namespace holdall::detail
