// Internal: from embeddings to scores. A FieldPass does the work on each distinct row, and this the rest.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/model/network/interactions.h"

namespace holdall::detail {

// DLRM gets linear weights too, unlike the published one. Without them, a small file whose products teach it
// nothing leaves it constant.
inline bool has_first_order(ModelKind kind) { return kind != ModelKind::dcnv2 && !is_recommender(kind); }

inline bool has_hidden_layers(ModelKind kind) { return kind != ModelKind::linear && kind != ModelKind::fm; }

/// A feature's table row is its embedding, then, in the models that have them, its first-order weight for
/// each output. Sharing the row saves a second lookup.
std::size_t embedding_width(const ModelOptions& options, int column_width);
std::size_t table_dim(const ModelOptions& options, int column_width, std::size_t outputs);

/// Of the layer that brings a field of another width to the model's.
inline std::string projection_name(std::size_t field) { return "projection." + std::to_string(field); }

class Network {
 public:
  struct Field {
    /// Of its embedding, and of its whole row.
    std::size_t width = 0;
    std::size_t columns = 0;
    /// Brings an embedding of another width to the model's.
    std::optional<Linear> projection;
  };

  /// `widths` has each feature's `Column::width`. There is an output for each label.
  Network(const ModelOptions& options, std::span<const int> widths, std::size_t numbers,
          std::size_t outputs = 1, NetworkForm form = {});

  /// Writes a score for each row and output, for a tile that a field pass has prepared.
  void forward(Tile& tile, const Matrix& quantiles, const Matrix& score) const;
  /// Writes the tile's gradients, after `forward` on the same tile.
  void backward(Tile& tile, const Matrix& quantiles, const Matrix& d_score) const;

  const NetworkLayout& layout() const { return layout_; }
  const InteractionShape& shape() const { return shape_; }
  std::span<const Field> fields() const { return fields_; }
  /// Whether some layer needs each example's embeddings, and not only sums over them.
  bool takes_embeddings() const { return takes_embeddings_; }

 private:
  NetworkLayout layout_;
  InteractionShape shape_;
  ParameterBlock bias_;
  std::vector<Field> fields_;
  /// Its field sum.
  std::optional<std::size_t> first_order_;
  std::optional<Linear> numbers_;
  std::vector<std::unique_ptr<InteractionLayer>> terms_;
  bool takes_embeddings_ = false;
};

}  // namespace holdall::detail
