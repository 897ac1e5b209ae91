// Internal: a block's columns as labels, weights, times and features.
#pragma once

#include "holdall/data/examples/encoder.h"
#include "holdall/data/examples/key_queries.h"

namespace holdall::detail {

/// What `Encoder::read` does. Without `queries`, a vocabulary in shards is taken to know no id.
FeatureBlock read_features(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                           Depth depth, KeyQueries* queries = nullptr);

/// A row for each of these ids of a column, with what the side files have for it. The other features are
/// empty.
FeatureBlock features_of_keys(const Encoder& encoder, std::size_t column,
                              std::span<const std::uint64_t> keys);

/// Throws ValueError for the first of its cells that cannot be read.
std::vector<ColumnWarning> check_side_file(const Encoder& encoder, std::size_t join);

}  // namespace holdall::detail
