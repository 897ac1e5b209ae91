// Choosing where each table lies. See docs/sharding.md.
#pragma once

#include <optional>
#include <vector>

#include "holdall/embedding/options.h"
#include "holdall/monitoring/benchmark_params.h"
#include "holdall/sharding/plan.h"

namespace holdall {

struct PlanOptions {
  /// For all tables, unless `table_kinds` has one for each.
  ShardingKind kind = ShardingKind::automatic;
  std::vector<ShardingKind> table_kinds;
  /// The most bytes of tables and optimizer state on one rank.
  std::optional<std::int64_t> memory_limit;
  /// Measured traffic, of which only the features count. Without it each bag has one id, and all rows are
  /// equally likely.
  std::optional<BenchmarkParams> traffic;
  /// The bags of a feature in one step, over all ranks. The default is that of `traffic`, or 1024.
  std::optional<std::int64_t> batch_size;
};

/// Of a rank or of a table. The last two are predictions for one training step.
struct PlannedLoad {
  std::int64_t memory_bytes = 0;
  /// The rows that are read and updated.
  double lookup_bytes = 0;
  /// Ids, vectors and gradients that are sent to other ranks.
  double sent_bytes = 0;
};

struct ShardingPlan {
  std::vector<Placement> placements;
  std::vector<PlannedLoad> tables;
  std::vector<PlannedLoad> ranks;
  std::int64_t batch_size = 0;
};

/// Balances memory and traffic over the ranks. It allocates no table. Throws ValueError if they do not fit.
ShardingPlan plan_sharding(const std::vector<Table>& tables, const Optimizer& optimizer,
                           const EmbeddingOptions& options, int ranks, const PlanOptions& wishes = {});

}  // namespace holdall
