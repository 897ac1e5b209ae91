#include "holdall/sharding/sharded_tables.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/io/checksum.h"
#include "holdall/sharding/sharded_operator.h"

namespace holdall {
namespace {

// Rank 0's plan goes to all, as machines may round the planner's arithmetic differently.
std::vector<Placement> plan_together(const distributed::ProcessGroup& group, const std::vector<Table>& tables,
                                     const Optimizer& optimizer, const EmbeddingOptions& options,
                                     PlanOptions wishes, const Device& device) {
  const int sharers = std::clamp(detail::local_world_size().value_or(1), 1, group.size());
  std::size_t room = detail::memory_limit() / sharers;
  if (device.type != "cpu")
    room = std::min(room, detail::or_abort(group, [&] { return detail::gpu_at(device).free_bytes(); }));
  const std::int64_t own_limit = wishes.memory_limit.value_or(static_cast<std::int64_t>(room));
  wishes.memory_limit = detail::all_reduce(group, own_limit, distributed::ReduceOp::min);
  std::vector<int> words;
  for (const auto& [kind, ranks] :
       plan_sharding(tables, optimizer, options, group.size(), wishes).placements) {
    if (group.rank() != 0) break;
    words.insert(words.end(), {static_cast<int>(kind), static_cast<int>(ranks.size())});
    words.insert(words.end(), ranks.begin(), ranks.end());
  }
  words = detail::all_gather(group, "share_plan()", std::move(words));
  std::vector<Placement> placements;
  for (auto next = words.begin(); next != words.end(); next += 2 + next[1])
    placements.push_back({static_cast<ShardingKind>(next[0]), {next + 2, next + 2 + next[1]}});
  return placements;
}

// Calls `body(view, first value in the shard, first value among the rows)` for the shard's part of each row.
template <class Body>
void for_each_own_row(const detail::ShardedOperator& sharded, std::size_t table, std::int64_t first_row,
                      std::size_t values, const Body& body) {
  const std::int64_t dim = sharded.tables[table].dim;
  const detail::TableView* view = sharded.view_of(table);
  if (view == nullptr) return;
  const Shard& shard = view->place;
  for (std::int64_t row = first_row; row < first_row + static_cast<std::int64_t>(values) / dim; ++row) {
    if (row % shard.row_step == shard.first_row)
      body(*view, row / shard.row_step * shard.columns, (row - first_row) * dim + shard.first_column);
  }
}

}  // namespace

ShardedEmbeddingTables::ShardedEmbeddingTables(const distributed::ProcessGroup& group,
                                               const std::vector<Table>& tables, const Optimizer& optimizer,
                                               const EmbeddingOptions& options, const PlanOptions& wishes,
                                               const Device& device)
    : ShardedEmbeddingTables(group, tables, optimizer, options,
                             plan_together(group, tables, optimizer, options, wishes, device), device) {}

ShardedEmbeddingTables::ShardedEmbeddingTables(const distributed::ProcessGroup& group,
                                               std::vector<Table> tables, const Optimizer& optimizer,
                                               EmbeddingOptions options, std::vector<Placement> placements,
                                               const Device& device)
    : EmbeddingOperator(std::make_unique<detail::ShardedOperator>(
          std::move(tables), optimizer, std::move(options), group, std::move(placements), device)) {}

detail::ShardedOperator& ShardedEmbeddingTables::sharded() const {
  return static_cast<detail::ShardedOperator&>(core());
}

const distributed::ProcessGroup& ShardedEmbeddingTables::group() const { return sharded().group; }

const std::vector<Placement>& ShardedEmbeddingTables::placements() const { return sharded().placements; }

void ShardedEmbeddingTables::read_rows(std::size_t table, std::int64_t first_row,
                                       std::span<float> values) const {
  const distributed::ProcessGroup& channel = sharded().channel;
  detail::agree(channel, fmt::format("read_rows(pg={}, table={}, first_row={}, values={})", channel.name(),
                                     table, first_row, values.size()));
  core().check_rows(table, first_row, values.size());
  std::ranges::fill(values, 0.0F);
  for_each_own_row(sharded(), table, first_row, values.size(),
                   [&](const detail::TableView& view, std::size_t own, std::size_t given) {
                     view.read(own, values.subspan(given, view.dim));
                   });
  // Each value is zero on all ranks but one.
  if (placements()[table].kind != ShardingKind::replicated)
    channel.all_reduce(std::as_writable_bytes(values), distributed::ReduceOp::bor).wait();
}

void ShardedEmbeddingTables::write_rows(std::size_t table, std::int64_t first_row,
                                        std::span<const float> values) {
  const distributed::ProcessGroup& channel = sharded().channel;
  detail::agree(channel,
                fmt::format("write_rows(pg={}, table={}, first_row={}, values with the checksum {})",
                            channel.name(), table, first_row, detail::checksum(std::as_bytes(values))));
  core().check_rows(table, first_row, values.size());
  for_each_own_row(sharded(), table, first_row, values.size(),
                   [&](const detail::TableView& view, std::size_t own, std::size_t given) {
                     view.write(own, values.subspan(given, view.dim));
                   });
}

void ShardedEmbeddingTables::refuse_batch(std::string_view reason) const {
  detail::GroupState::of(sharded().channel).refuse(reason);
}

}  // namespace holdall
