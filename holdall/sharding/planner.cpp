#include "holdall/sharding/planner.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/sharding/cost_model.h"

namespace holdall {
namespace {

using detail::Cost;
using detail::fail;
using detail::TableCost;

constexpr int kMaxRanks = 65536;
// Shards of up to this share of a rank's fair load can be dealt out evenly.
constexpr double kLargestShard = 0.25;
// Replicas may take this share of a rank's fair memory, and less memory than this is not worth balancing.
constexpr double kReplicaShare = 0.05;
constexpr double kTrivialBytes = 64 << 20;
constexpr std::int64_t kNarrowestChosenColumns = 16;
constexpr std::int64_t kNarrowestColumns = 4;

struct Choice {
  ShardingKind kind;
  int shards;
  TableCost cost;
};

class Planner {
 public:
  Planner(std::span<const Table> tables, const Optimizer& optimizer, const EmbeddingOptions& options,
          int ranks, const PlanOptions& wishes)
      : tables_(tables),
        optimizer_(optimizer),
        ranks_(ranks),
        wishes_(wishes),
        model_(tables, optimizer.kind, options, ranks, wishes) {
    for (std::size_t table = 0; table < tables.size(); ++table) {
      const Cost whole = model_.cost(table, ShardingKind::table, 1).total(ranks);
      fair_memory_ += static_cast<double>(whole.memory_bytes) / ranks;
      fair_work_ += whole.work / ranks;
    }
    fair_memory_ = std::max(fair_memory_, std::min(kTrivialBytes, static_cast<double>(limit())));
    fair_work_ = std::max(fair_work_, 1.0);
  }

  ShardingPlan plan() const {
    ShardingPlan result = place(choose_all(false), false);
    // Sharding by row fills the ranks most evenly.
    for (const bool all_by_row : {false, true}) {
      if (fullest(result) > limit()) result = place(choose_all(all_by_row), true);
    }
    if (fullest(result) <= limit()) return result;
    std::size_t total = 0;
    for (const Table& table : tables_) total += detail::table_bytes(table, optimizer_.kind);
    const auto fewest =
        static_cast<std::int64_t>(std::ceil(static_cast<double>(total) / static_cast<double>(limit())));
    fail(
        "the tables need {} with their optimizer state, which puts {} on one of {} ranks, and the limit is "
        "{}; {}",
        detail::format_bytes(total), detail::format_bytes(fullest(result)), ranks_,
        detail::format_bytes(limit()),
        fewest > ranks_ ? fmt::format("that takes at least {} ranks", fewest)
                        : "shard more of them by row, or if they all are, add a rank");
  }

 private:
  std::int64_t limit() const { return wishes_.memory_limit.value_or(INT64_MAX); }

  static std::int64_t fullest(const ShardingPlan& plan) {
    return std::ranges::max(plan.ranks, {}, &PlannedLoad::memory_bytes).memory_bytes;
  }

  // As a share of a rank's fair load.
  double size_of(const Cost& cost) const {
    return std::max(static_cast<double>(cost.memory_bytes) / fair_memory_, cost.work / fair_work_);
  }

  Choice make(std::size_t table, ShardingKind kind, std::int64_t narrowest = kNarrowestColumns) const {
    const Table& its = tables_[table];
    const std::int64_t most =
        kind == ShardingKind::row ? its.rows
        : kind == ShardingKind::column
            ? std::clamp<std::int64_t>(its.dim / narrowest, std::min<std::int64_t>(2, its.dim), its.dim)
            : 1;
    const int shards = static_cast<int>(std::min<std::int64_t>(most, ranks_));
    return {kind, shards, model_.cost(table, kind, shards)};
  }

  // The kind with the least work, of those that leave the ranks balanced.
  Choice choose(std::size_t table, double& replica_bytes) const {
    std::vector<Choice> candidates = {make(table, ShardingKind::table)};
    if (ranks_ == 1) return candidates.front();
    const double whole = size_of(candidates.front().cost.shards.front());
    const auto parts = static_cast<std::int64_t>(std::ceil(whole / kLargestShard));
    if (parts > 1 && !needs_whole_rows(optimizer_) && tables_[table].dim >= 2 * kNarrowestChosenColumns)
      candidates.push_back(
          make(table, ShardingKind::column, std::max(kNarrowestChosenColumns, tables_[table].dim / parts)));
    const Choice replicated = make(table, ShardingKind::replicated);
    const auto copy_bytes = static_cast<double>(replicated.cost.everywhere.memory_bytes);
    if (replica_bytes + copy_bytes <= kReplicaShare * fair_memory_) candidates.push_back(replicated);
    // The fewest ranks that make its shards small, or else all.
    Choice by_row = make(table, ShardingKind::row);
    if (2 * parts < by_row.shards)
      by_row = {by_row.kind, static_cast<int>(2 * std::max<std::int64_t>(parts, 1)), {}};
    by_row.cost = model_.cost(table, by_row.kind, by_row.shards);
    std::erase_if(candidates, [&](const Choice& choice) {
      return !choice.cost.shards.empty() && choice.shards < ranks_ &&
             size_of(choice.cost.shards.back()) > kLargestShard;
    });
    candidates.push_back(by_row);
    // Of two that cost about the same, the earlier one is simpler.
    const Choice* best = &candidates.front();
    for (const Choice& choice : candidates) {
      if (choice.cost.total(ranks_).work < 0.99 * best->cost.total(ranks_).work) best = &choice;
    }
    if (best->kind == ShardingKind::replicated) replica_bytes += copy_bytes;
    return *best;
  }

  std::vector<Choice> choose_all(bool all_by_row) const {
    std::vector<std::size_t> order(tables_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, {}, [&](std::size_t table) { return detail::table_bytes(tables_[table], optimizer_.kind); });
    std::vector<Choice> choices(tables_.size());
    double replica_bytes = 0;
    for (const std::size_t table : order) {
      const ShardingKind wanted = wishes_.table_kinds.empty() ? wishes_.kind : wishes_.table_kinds[table];
      choices[table] = wanted != ShardingKind::automatic ? make(table, wanted)
                       : all_by_row                      ? make(table, ShardingKind::row)
                                                         : choose(table, replica_bytes);
    }
    return choices;
  }

  // Tables with large shards go first, each shard to the rank where it adds least to the squares of the
  // loads.
  ShardingPlan place(const std::vector<Choice>& choices, bool by_memory_alone) const {
    const double work_weight = by_memory_alone ? 0 : 1 / (fair_work_ * fair_work_);
    const auto product = [&](const Cost& a, const Cost& b) {
      return static_cast<double>(a.memory_bytes) / fair_memory_ * static_cast<double>(b.memory_bytes) /
                 fair_memory_ +
             a.work * b.work * work_weight;
    };
    std::vector<std::size_t> order(choices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::size_t table) {
      const std::vector<Cost>& shards = choices[table].cost.shards;
      return shards.empty() ? 0 : product(shards.front(), shards.front());
    });
    ShardingPlan plan{std::vector<Placement>(choices.size()),
                      std::vector<PlannedLoad>(choices.size()),
                      {},
                      model_.batch_size()};
    std::vector<Cost> loads(ranks_);
    Cost everywhere;
    for (const std::size_t table : order) {
      const auto& [kind, count, cost] = choices[table];
      everywhere.add(cost.everywhere);
      std::vector<int> ranks(ranks_);
      std::iota(ranks.begin(), ranks.end(), 0);
      std::ranges::partial_sort(ranks, ranks.begin() + std::ssize(cost.shards), {}, [&](int rank) {
        return std::pair(cost.shards.empty() ? 0 : product(loads[rank], cost.shards.front()), rank);
      });
      ranks.resize(cost.shards.size());
      for (std::size_t shard = 0; shard < ranks.size(); ++shard) loads[ranks[shard]].add(cost.shards[shard]);
      plan.placements[table] = {kind, {ranks.begin(), ranks.end()}};
      plan.tables[table] = static_cast<PlannedLoad>(cost.total(ranks_));
    }
    for (Cost& load : loads) {
      load.add(everywhere);
      plan.ranks.push_back(static_cast<PlannedLoad>(load));
    }
    return plan;
  }

  std::span<const Table> tables_;
  const Optimizer& optimizer_;
  int ranks_;
  const PlanOptions& wishes_;
  detail::CostModel model_;
  double fair_memory_ = 0;
  double fair_work_ = 0;
};

}  // namespace

ShardingPlan plan_sharding(const std::vector<Table>& tables, const Optimizer& optimizer,
                           const EmbeddingOptions& options, int ranks, const PlanOptions& wishes) {
  if (ranks < 1 || ranks > kMaxRanks)
    fail("the number of ranks must be from 1 to {}, not {}", kMaxRanks, ranks);
  if (wishes.memory_limit.value_or(1) < 1) fail("the memory limit must be positive");
  if (wishes.batch_size.value_or(1) < 1) fail("the batch size must be positive");
  if (!wishes.table_kinds.empty() && wishes.table_kinds.size() != tables.size())
    fail("there are {} kinds of sharding for {} tables", wishes.table_kinds.size(), tables.size());
  const EmbeddingTables checked = EmbeddingTables::without_memory(tables, optimizer, options);
  double bytes = 0;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    if (tables[index].rows == 0) fail("{} has no rows", detail::table_label(tables, index));
    bytes += static_cast<double>(detail::table_bytes(tables[index], optimizer.kind));
  }
  if (bytes * ranks > 0x1p62) fail("the tables are too large to plan for {} ranks", ranks);
  ShardingPlan plan = Planner(tables, optimizer, checked.options(), ranks, wishes).plan();
  validate(plan.placements, tables, optimizer, ranks);
  return plan;
}

}  // namespace holdall
