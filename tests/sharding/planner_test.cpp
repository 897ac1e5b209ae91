#include "holdall/sharding/planner.h"

#include <cmath>
#include <numeric>

#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

constexpr Optimizer kRowwise{.kind = OptimizerKind::rowwise_adagrad};

std::vector<Table> varied_tables(int count, double most_rows) {
  detail::RandomStream random(1);
  std::vector<Table> tables(count);
  for (Table& its : tables)
    its = {.rows = std::llround(std::pow(most_rows, random.uniform())),
           .dim = std::int64_t{16} << random.below(4)};
  return tables;
}

// By rank, worked out from the placements alone.
std::vector<std::int64_t> held_bytes(const ShardingPlan& plan, const std::vector<Table>& tables) {
  std::vector<std::int64_t> bytes(plan.ranks.size());
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const std::vector<int>& ranks = plan.placements[index].ranks;
    const std::int64_t row_bytes = 4 * (tables[index].dim + 1);
    for (std::int64_t& held : bytes) held += ranks.empty() ? tables[index].rows * row_bytes : 0;
    for (std::int64_t part = 0, parts = std::ssize(ranks); part < parts; ++part)
      bytes[ranks[part]] +=
          (tables[index].rows / parts + (part < tables[index].rows % parts ? 1 : 0)) * row_bytes;
  }
  return bytes;
}

TEST(Planner, BalancesTerabytesOverManyRanks) {
  const std::vector<Table> tables = varied_tables(300, 4e9);
  for (const int ranks : {2, 7, 512}) {
    const ShardingPlan plan = plan_sharding(tables, kRowwise, {}, ranks, {.batch_size = 65536});
    const std::vector<std::int64_t> bytes = held_bytes(plan, tables);
    for (int rank = 0; rank < ranks; ++rank) EXPECT_EQ(plan.ranks[rank].memory_bytes, bytes[rank]);
    const double total = std::accumulate(bytes.begin(), bytes.end(), 0.0);
    EXPECT_GT(total, 1e13);
    EXPECT_LT(static_cast<double>(std::ranges::max(bytes)), 1.15 * total / ranks) << ranks;
    EXPECT_EQ(std::ranges::count(plan.placements, ShardingKind::column, &Placement::kind), 0);
  }
}

TEST(Planner, MeetsATightLimitOrSaysHowManyRanksItTakes) {
  const std::vector<Table> tables = varied_tables(20, 1e7);
  const std::int64_t total = plan_sharding(tables, kRowwise, {}, 1).ranks.front().memory_bytes;
  const std::int64_t limit = total / 4 + 20'000;
  EXPECT_LE(
      std::ranges::max(held_bytes(plan_sharding(tables, kRowwise, {}, 4, {.memory_limit = limit}), tables)),
      limit);
  EXPECT_THAT(error_of([&] { plan_sharding(tables, kRowwise, {}, 3, {.memory_limit = limit}); }),
              HasSubstr("at least 4 ranks"));
  EXPECT_THAT(error_of([&] {
                plan_sharding(tables, kRowwise, {}, 4,
                              {.kind = ShardingKind::replicated, .memory_limit = limit});
              }),
              HasSubstr("by row"));
}

TEST(Planner, FollowsMeasuredTraffic) {
  const std::vector<Table> tables(8, {.rows = 1000, .dim = 16});
  BenchmarkParams traffic;
  for (int index = 0; index < 8; ++index)
    traffic.features.push_back(
        {.table = index, .batch_size = 4096, .bag_mean = index == 0 || index == 2 ? 200.0 : 1.0});
  const PlanOptions whole{.kind = ShardingKind::table};
  const auto rank_of = [](const ShardingPlan& plan, int index) {
    return plan.placements[index].ranks.front();
  };
  const ShardingPlan blind = plan_sharding(tables, {}, {}, 2, whole);
  ASSERT_EQ(rank_of(blind, 0), rank_of(blind, 2));
  const ShardingPlan informed =
      plan_sharding(tables, {}, {}, 2, {.kind = ShardingKind::table, .traffic = traffic});
  EXPECT_NE(rank_of(informed, 0), rank_of(informed, 2));
  traffic.features.pop_back();
  EXPECT_THAT(error_of([&] { plan_sharding(tables, {}, {}, 2, {.traffic = traffic}); }),
              HasSubstr("of other tables"));
}

TEST(Planner, ReplicatesSmallTablesAndCountsTheBytesOfOthers) {
  BenchmarkParams traffic;
  for (const double length : {5, 1, 1}) {
    traffic.features.push_back({.table = static_cast<int>(traffic.features.size()),
                                .batch_size = 1000,
                                .bag_mean = length,
                                .ids = {.zipf_s = 0}});
  }
  const ShardingPlan plan =
      plan_sharding({{.rows = 10, .dim = 16}, {.rows = 100'000'000, .dim = 16}, {.rows = 10, .dim = 16}}, {},
                    {}, 4, {.traffic = traffic});
  EXPECT_EQ(plan.placements[0].kind, ShardingKind::replicated);
  EXPECT_EQ(plan.placements[1].kind, ShardingKind::row);
  // Three ids in four leave their rank, and a vector comes back and a gradient goes out for each. Each of the
  // twelve requests also has two counts.
  EXPECT_NEAR(plan.tables[1].sent_bytes, 750 * (4 + 64 + 64) + 12 * 8, 1);
  // With one id in each bag, three ranks ask for each of the ten rows once.
  EXPECT_EQ(plan.placements[2].kind, ShardingKind::table);
  EXPECT_NEAR(plan.tables[2].sent_bytes, 3 * (10 * (4 + 64 + 64) + 8), 1);
}

}  // namespace
}  // namespace holdall::test
