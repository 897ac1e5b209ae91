// Internal: from pooled embeddings to scores.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/model/network/dense_kernels.h"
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
  /// `widths` has each feature's `Column::width`. There is an output for each label.
  Network(const ModelOptions& options, std::span<const int> widths, std::size_t numbers,
          std::size_t outputs = 1, NetworkForm form = {});

  /// Writes a score for each row and output.
  void forward(Tile& tile, const Matrix& pooled, const Matrix& quantiles, const Matrix& score) const;
  /// Writes `d_pooled` and `tile.gradients`, after `forward` on the same tile.
  void backward(Tile& tile, const Matrix& pooled, const Matrix& quantiles, const Matrix& d_score,
                const Matrix& d_pooled) const;

  const NetworkLayout& layout() const { return layout_; }
  const InteractionShape& shape() const { return shape_; }

 private:
  struct Run {
    std::size_t first;
    FieldRun fields;
  };
  struct Field {
    std::size_t start = 0;
    std::size_t width = 0;
    /// Brings an embedding of another width to the model's.
    std::optional<Linear> projection;
  };

  NetworkLayout layout_;
  InteractionShape shape_;
  bool first_order_;
  std::vector<Field> fields_;
  std::vector<Run> runs_;
  std::optional<Linear> numbers_;
  std::vector<std::unique_ptr<InteractionLayer>> terms_;
  ParameterBlock bias_;
  std::size_t input_;
  std::size_t d_input_;
};

}  // namespace holdall::detail
