// Internal: a block's columns as labels, weights, times and features.
#pragma once

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// What `Encoder::read` does.
FeatureBlock read_features(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                           Depth depth);

}  // namespace holdall::detail
