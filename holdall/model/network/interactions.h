// Internal: the ways in which the models combine embeddings. `fields` holds `dim` columns for each feature.
#pragma once

#include <memory>

#include "holdall/model/network/form.h"
#include "holdall/model/network/layers.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

struct InteractionShape {
  std::size_t fields = 0;
  std::size_t dim = 0;
  std::size_t numbers = 0;
  std::size_t outputs = 1;
  NetworkForm form;

  /// The input is the fields, then the quantiles of the numbers.
  std::size_t inputs() const { return fields * dim + numbers; }
  /// DLRM makes one more vector of the numbers. Its top layers get that, then each pair's product, row by row
  /// of a lower triangle.
  std::size_t vectors() const { return fields + (numbers != 0 ? 1 : 0); }
  std::size_t bottom_width() const { return numbers != 0 ? dim : 0; }
  std::size_t place_of_pair(std::size_t later, std::size_t earlier) const {
    return bottom_width() + later * (later + 1) / 2 + earlier;
  }
};

/// One term of a model's score.
class InteractionLayer {
 public:
  virtual ~InteractionLayer() = default;

  /// If so, its input is all embeddings and then the quantiles. Otherwise it is the quantiles alone, there is
  /// no `d_input`, and the embeddings reach it as field sums.
  virtual bool takes_embeddings() const { return false; }
  /// Adds the term to `score`, which has a column for each output.
  virtual void forward(Tile& tile, const Matrix& input, const Matrix& score) const = 0;
  /// Adds to `d_input`.
  virtual void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                        const Matrix& d_input) const = 0;
};

std::vector<std::unique_ptr<InteractionLayer>> make_interactions(const ModelOptions& options,
                                                                 const InteractionShape& shape,
                                                                 NetworkLayout& layout);

}  // namespace holdall::detail
