// A small operator and seeded batches for it.
#pragma once

#include <vector>

#include "holdall/base/random.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/monitoring/recording.h"

namespace holdall::test {

/// Features 0 and 2 share the first table.
inline EmbeddingTables three_features(BoundsCheck bounds_check = BoundsCheck::error) {
  return EmbeddingTables(
      {{.name = "users", .rows = 50'000, .dim = 24, .precision = Precision::fp16}, {.rows = 9, .dim = 4}},
      {.kind = OptimizerKind::adagrad}, {.feature_tables = {0, 1, 0}, .bounds_check = bounds_check});
}

inline StoredBatch random_batch(std::uint64_t seed, int bags = 40) {
  detail::RandomStream random(seed);
  std::vector<std::int32_t> indices;
  std::vector<std::int64_t> offsets = {0};
  for (const int rows : {50'000, 9, 50'000}) {
    for (int bag = 0; bag < bags; ++bag) {
      for (auto left = random.below(5); left > 0; --left)
        indices.push_back(static_cast<std::int32_t>(random.below(1 + random.below(rows))));
      offsets.push_back(std::ssize(indices));
    }
  }
  std::vector<float> weights(seed % 2 == 0 ? indices.size() : 0);
  for (float& weight : weights) weight = random.symmetric(1);
  return {.indices = indices, .offsets = offsets, .weights = weights};
}

/// Steps on the batches with seeds from 1 on.
inline void run_steps(EmbeddingTables& tables, int steps) {
  for (int step = 1; step <= steps; ++step) tables.backward(tables.forward(random_batch(step).view()));
}

}  // namespace holdall::test
