// Internal: from a model's columns to its tables, and to the ranks that hold them.
#pragma once

#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/model/settings.h"
#include "holdall/sharding/planner.h"

namespace holdall::detail {

/// With `random_start` off, all weights start at zero.
std::vector<Table> tables_for(const ModelOptions& options, const Encoder& encoder, bool random_start);
EmbeddingOptions options_for(const Encoder& encoder, bool stochastic_rounding, std::uint64_t seed);

/// The traffic that the counts of `rows` training rows stand for.
BenchmarkParams traffic_for(const Encoder& encoder, std::int64_t rows);

BenchmarkParams read_params(const std::filesystem::path& path);

/// `traffic` counts unless `sharding.params` names a file.
PlanOptions plan_options_for(const ShardingOptions& sharding, std::span<const Table> tables,
                             BenchmarkParams traffic, std::optional<std::int64_t> batch_size);

}  // namespace holdall::detail
