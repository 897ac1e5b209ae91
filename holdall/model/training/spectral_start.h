// Internal: first vectors for a recommender's items, from who has taken them.
#pragma once

#include <cstdint>

#include "holdall/data/interactions/histories.h"
#include "holdall/embedding/embedding_operator.h"

namespace holdall::detail {

/// Adds to each item's row its part of a basis for the leading right singular vectors of D^-1/2 R E^-1/2. R
/// is the matrix of users and their positives, and D and E have its row and column sums. A row's mean length
/// is
/// 1. Each rank works out all of it, and keeps its shards.
void add_spectral_start(const Histories& histories, std::uint64_t seed, EmbeddingOperator& tables,
                        std::size_t table);

}  // namespace holdall::detail
