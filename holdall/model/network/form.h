// Internal: what a network's shape depends on, beside the settings and the columns.
#pragma once

namespace holdall::detail {

/// A model's first run chooses it. The defaults are what holds for the models that were saved without it.
struct NetworkForm {
  /// The factor on a factorisation machine's sum of products.
  float pair_scale = 1;
  /// Whether a linear layer goes straight from the embeddings to the scores.
  bool has_direct_layer = false;
};

}  // namespace holdall::detail
