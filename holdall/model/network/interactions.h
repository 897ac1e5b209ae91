// Internal: the ways in which the models combine embeddings. `fields` holds `dim` columns for each feature.
#pragma once

#include <memory>

#include "holdall/model/network/layers.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

struct InteractionShape {
  std::size_t fields = 0;
  std::size_t dim = 0;
  std::size_t numbers = 0;

  /// The input is the fields, then the quantiles of the numbers.
  std::size_t inputs() const { return fields * dim + numbers; }
};

/// One term of a model's score.
class Interaction {
 public:
  virtual ~Interaction() = default;

  /// Adds the term to `score`, a single column.
  virtual void forward(Tile& tile, const Matrix& input, const Matrix& score) const = 0;
  /// Adds to `d_input`.
  virtual void backward(Tile& tile, const Matrix& input, const Matrix& d_score,
                        const Matrix& d_input) const = 0;
};

std::vector<std::unique_ptr<Interaction>> make_interactions(const ModelOptions& options,
                                                            const InteractionShape& shape,
                                                            NetworkLayout& layout);

}  // namespace holdall::detail
