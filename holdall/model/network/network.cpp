#include "holdall/model/network/network.h"

#include <algorithm>

namespace holdall::detail {

std::size_t embedding_width(const ModelOptions& options, int column_width) {
  if (options.kind == ModelKind::linear) return 0;
  return column_width != 0 ? column_width : options.dim;
}

std::size_t table_dim(const ModelOptions& options, int column_width, std::size_t outputs) {
  return embedding_width(options, column_width) + (has_first_order(options.kind) ? outputs : 0);
}

Network::Network(const ModelOptions& options, std::span<const int> widths, std::size_t numbers,
                 std::size_t outputs, NetworkForm form)
    : shape_{widths.size(), embedding_width(options, 0), numbers, outputs, form},
      bias_(layout_.add_parameters("bias", {1}, {shape_.outputs}, 0)) {
  for (const int width : widths) {
    Field field{embedding_width(options, width), table_dim(options, width, outputs)};
    if (field.width != shape_.dim) {
      const std::size_t begin = layout_.parameters;
      field.projection.emplace(layout_, projection_name(fields_.size()), Extent{field.width},
                               Extent{shape_.dim});
      layout_.field_parameters.push_back({begin, layout_.parameters});
    }
    fields_.push_back(std::move(field));
  }
  if (has_first_order(options.kind))
    first_order_ = layout_.add_field_sum({FieldSumKind::first_order, outputs});
  if (first_order_ && numbers != 0)
    numbers_.emplace(layout_, "numbers", Extent{numbers, ExtentKind::numbers}, Extent{shape_.outputs}, 0);
  terms_ = make_interactions(options, shape_, layout_);
  takes_embeddings_ = std::ranges::any_of(terms_, &InteractionLayer::takes_embeddings);
}

void Network::forward(Tile& tile, const Matrix& quantiles, const Matrix& score) const {
  tile.buffers.resize(layout_.buffers);
  copy(bias_.in(tile.parameters).repeated(score.rows), score);
  if (first_order_) copy(tile.field_sums[*first_order_], score, Write::add);
  if (takes_embeddings_) copy(quantiles, tile.input.from(shape_.fields * shape_.dim));
  if (numbers_) numbers_->forward(tile, quantiles, score, Write::add);
  for (const auto& term : terms_)
    term->forward(tile, term->takes_embeddings() ? tile.input : quantiles, score);
}

void Network::backward(Tile& tile, const Matrix& quantiles, const Matrix& d_score) const {
  if (takes_embeddings_) fill(tile.d_input, 0);
  for (const auto& term : terms_) {
    const bool is_whole = term->takes_embeddings();
    term->backward(tile, is_whole ? tile.input : quantiles, d_score, is_whole ? tile.d_input : Matrix());
  }
  if (numbers_) numbers_->backward(tile, quantiles, d_score, {});
  if (first_order_) copy(d_score, tile.d_field_sums[*first_order_]);
  fill(bias_.in(tile.gradients), 0);
  copy(d_score, bias_.in(tile.gradients).repeated(d_score.rows), Write::add);
}

}  // namespace holdall::detail
