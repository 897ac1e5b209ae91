#include "holdall/sharding/plan.h"

#include <algorithm>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/embedding/table_storage.h"

namespace holdall {

std::vector<Shard> shards_of(const Table& table, std::size_t index, const Placement& placement) {
  const std::int64_t count = std::max<std::int64_t>(std::ssize(placement.ranks), 1);
  std::vector<Shard> shards(count, {.table = index, .rows = table.rows, .columns = table.dim});
  for (std::int64_t part = 0; part < count; ++part) {
    Shard& shard = shards[part];
    if (placement.kind == ShardingKind::row) {
      shard.first_row = part;
      shard.row_step = count;
      shard.rows = (table.rows - part + count - 1) / count;
    } else if (placement.kind == ShardingKind::column) {
      shard.first_column = table.dim * part / count;
      shard.columns = table.dim * (part + 1) / count - shard.first_column;
    }
  }
  return shards;
}

bool needs_whole_rows(const Optimizer& optimizer) {
  using enum OptimizerKind;
  return (optimizer.kind != sgd && optimizer.kind != adagrad && optimizer.kind != adam) ||
         optimizer.max_norm > 0;
}

void validate(std::span<const Placement> placements, std::span<const Table> tables,
              const Optimizer& optimizer, int ranks) {
  using detail::fail;
  using enum ShardingKind;
  if (placements.size() != tables.size())
    fail("there are {} placements for {} tables", placements.size(), tables.size());
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const auto& [kind, its_ranks] = placements[index];
    const std::string label = detail::table_label(tables, index);
    if (kind == automatic) fail("the placement of {} is auto, which is for the planner to settle", label);
    if (kind == column && needs_whole_rows(optimizer)) {
      fail(
          "{} cannot be sharded by column: {} needs whole rows. Shard it by row, or use sgd, adagrad or adam "
          "without max_norm",
          label, optimizer.max_norm > 0 ? "max_norm" : name_of(optimizer.kind));
    }
    const std::int64_t fewest = kind == replicated ? 0 : 1;
    const std::int64_t most = kind == row ? tables[index].rows : kind == column ? tables[index].dim : fewest;
    if (std::ssize(its_ranks) < fewest || std::ssize(its_ranks) > most)
      fail("the {} placement of {} takes from {} to {} ranks, not {}", name_of(kind), label, fewest, most,
           its_ranks.size());
    std::set<int> seen;
    for (const int rank : its_ranks) {
      if (rank < 0 || rank >= ranks)
        fail("{} is placed on rank {}, but there are {} ranks", label, rank, ranks);
      if (!seen.insert(rank).second) fail("{} is placed on rank {} twice", label, rank);
    }
  }
}

}  // namespace holdall
