// Where each table lies. See docs/sharding.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "holdall/embedding/optimizer.h"
#include "holdall/embedding/table.h"

namespace holdall {

enum class ShardingKind : std::uint8_t { automatic, table, row, column, replicated };

constexpr auto enum_names(ShardingKind) {
  return std::to_array<std::string_view>({"auto", "table", "row", "column", "replicated"});
}

struct Placement {
  ShardingKind kind = ShardingKind::table;
  /// One rank for a whole table, and none for a replicated one. With n ranks, row r lies on `ranks[r % n]`,
  /// which spreads ids that are numbered by popularity; columns are cut into n even runs.
  std::vector<int> ranks = {0};

  bool operator==(const Placement&) const = default;
};

/// The part of table number `index` on each of the placement's ranks, or the whole of a replicated one.
std::vector<Shard> shards_of(const Table& table, std::size_t index, const Placement& placement);

/// Whether the update of one value needs the rest of its row, which rules out sharding by column.
bool needs_whole_rows(const Optimizer& optimizer);

/// Throws ValueError, naming the table, for a placement that these ranks and this optimizer cannot have.
void validate(std::span<const Placement> placements, std::span<const Table> tables,
              const Optimizer& optimizer, int ranks);

}  // namespace holdall
