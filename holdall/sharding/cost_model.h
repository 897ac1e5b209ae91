// Internal: what one table costs in memory and in bytes moved, however it is sharded.
#pragma once

#include <vector>

#include "holdall/sharding/planner.h"

namespace holdall::detail {

/// A PlannedLoad with the work that balancing goes by: the bytes moved, of which those on the network count
/// several times.
struct Cost : PlannedLoad {
  double work = 0;

  void add(const Cost& other, int times = 1);
};

struct TableCost {
  /// For the rank of each shard, beyond `everywhere`.
  std::vector<Cost> shards;
  Cost everywhere;

  Cost total(int ranks) const;
};

class CostModel {
 public:
  /// `options.feature_tables` is filled in.
  CostModel(std::span<const Table> tables, OptimizerKind optimizer, const EmbeddingOptions& options,
            int ranks, const PlanOptions& wishes);

  /// `shards` is ignored for a replicated table.
  TableCost cost(std::size_t table, ShardingKind kind, int shards) const;
  std::int64_t batch_size() const { return batch_size_; }

 private:
  struct Traffic {
    int features = 0;
    /// The ids that the ranks ask for once they have merged equal bags of one id.
    double merged_ids = 0;
    /// For each of the other features: its bags, and their mean length.
    std::vector<std::pair<double, double>> bags;
    /// The distinct rows of a step, and those of one rank's part of it.
    double distinct = 0;
    double distinct_on_rank = 0;
    /// The share of the ids that the commonest row has.
    double hottest = 0;
  };

  std::span<const Table> tables_;
  OptimizerKind optimizer_;
  double ranks_;
  double id_bytes_;
  std::int64_t batch_size_;
  std::vector<Traffic> traffic_;
};

}  // namespace holdall::detail
