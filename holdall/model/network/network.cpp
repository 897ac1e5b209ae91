#include "holdall/model/network/network.h"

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
      first_order_(has_first_order(options.kind)),
      bias_(layout_.add_parameters("bias", {1}, {shape_.outputs}, 0)),
      input_(layout_.add_buffer()),
      d_input_(layout_.add_buffer()) {
  std::size_t start = 0;
  for (const int width : widths) {
    Field field{start, embedding_width(options, width)};
    if (field.width != shape_.dim) {
      field.projection.emplace(layout_, projection_name(fields_.size()), Extent{field.width},
                               Extent{shape_.dim});
    }
    const bool continues = !fields_.empty() && fields_.back().width == field.width;
    if (!continues) runs_.push_back({fields_.size(), {0, field.width}});
    ++runs_.back().fields.count;
    fields_.push_back(std::move(field));
    start += table_dim(options, width, outputs);
  }
  if (first_order_ && numbers != 0)
    numbers_.emplace(layout_, "numbers", Extent{numbers, ExtentKind::numbers}, Extent{shape_.outputs}, 0);
  terms_ = make_interactions(options, shape_, layout_);
}

void Network::forward(Tile& tile, const Matrix& pooled, const Matrix& quantiles, const Matrix& score) const {
  tile.buffers.resize(layout_.buffers);
  const std::size_t dim = shape_.dim;
  const Matrix input = tile.buffer(input_, shape_.inputs());
  const std::size_t linear = first_order_ ? shape_.outputs : 0;
  copy({bias_.in(tile.parameters).data, score.rows, score.columns, 0}, score);
  for (const auto& [first, fields] : runs_) {
    const Matrix own = pooled.from(fields_[first].start);
    if (fields.width == dim && dim != 0) copy_fields(fields, own, dim + linear, input.from(first * dim), dim);
    for (std::size_t output = 0; output < linear; ++output) {
      for (std::size_t row = 0; row < tile.rows; ++row) {
        const float* weights = own[row] + fields.width + output;
        float sum = score[row][output];
        for (std::size_t field = 0; field < fields.count; ++field)
          sum += weights[field * (fields.width + linear)];
        score[row][output] = sum;
      }
    }
  }
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    const Field& field = fields_[index];
    if (field.projection)
      field.projection->forward(tile, pooled.slice(field.start, field.width), input.slice(index * dim, dim));
  }
  copy(quantiles, input.slice(fields_.size() * dim, shape_.numbers));
  if (numbers_) numbers_->forward(tile, quantiles, score, Write::add);
  for (const auto& term : terms_) term->forward(tile, input, score);
}

void Network::backward(Tile& tile, const Matrix& pooled, const Matrix& quantiles, const Matrix& d_score,
                       const Matrix& d_pooled) const {
  const std::size_t dim = shape_.dim;
  const Matrix d_input = tile.buffer(d_input_, shape_.inputs());
  fill(d_input, 0);
  for (const auto& term : terms_)
    term->backward(tile, tile.buffer(input_, shape_.inputs()), d_score, d_input);
  if (numbers_) numbers_->backward(tile, quantiles, d_score, {});
  for (std::size_t output = 0; output < shape_.outputs; ++output) {
    float d_bias = 0;
    for (std::size_t row = 0; row < tile.rows; ++row) d_bias += d_score[row][output];
    bias_.in(tile.gradients).data[output] = d_bias;
  }
  const std::size_t linear = first_order_ ? shape_.outputs : 0;
  for (const auto& [first, fields] : runs_) {
    const Matrix own = d_pooled.from(fields_[first].start);
    if (fields.width == dim && dim != 0)
      copy_fields(fields, d_input.from(first * dim), dim, own, dim + linear);
    for (std::size_t output = 0; output < linear; ++output) {
      for (std::size_t row = 0; row < tile.rows; ++row) {
        float* gradients = own[row] + fields.width + output;
        const float slope = d_score[row][output];
        for (std::size_t field = 0; field < fields.count; ++field)
          gradients[field * (fields.width + linear)] = slope;
      }
    }
  }
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    const Field& field = fields_[index];
    if (!field.projection) continue;
    field.projection->backward(tile, pooled.slice(field.start, field.width), d_input.slice(index * dim, dim),
                               d_pooled.slice(field.start, field.width));
  }
}

}  // namespace holdall::detail
