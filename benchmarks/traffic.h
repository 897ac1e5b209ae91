// Tables with batches for them, from any of the sources that `holdall bench` takes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "holdall/monitoring/benchmark_params.h"
#include "holdall/monitoring/recording.h"

namespace holdall::bench {

/// Enough that a step does not find the last step's rows in the cache.
inline constexpr std::int64_t kFewestBatches = 8;
inline constexpr double kMaxIdsPerBatch = 1e8;
inline constexpr double kMaxOutputFloats = 1e9;

struct Traffic {
  std::vector<Table> tables;
  /// The pooling and each feature's table.
  EmbeddingOptions options;
  std::vector<StoredBatch> batches;
};

/// The first batches of a recording, as many as fit in a fixed amount of memory.
Traffic replay(const std::filesystem::path& path);

/// Throws ValueError if `synthesise` could not follow the parameters.
void check_params(const BenchmarkParams& params);
Traffic synthesise(const BenchmarkParams& params, std::uint64_t seed);

}  // namespace holdall::bench
