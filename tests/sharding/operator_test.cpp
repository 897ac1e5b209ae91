#include <cstring>

#include "holdall/base/random.h"
#include "holdall/sharding/sharded_tables.h"
#include "tests/embedding/twin.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using distributed::ProcessGroup;
using enum ShardingKind;

// One step of all ranks, and the same as one process's batch.
struct JoinedStep {
  std::vector<OwnedBatch> own;
  OwnedBatch joined;
  /// By rank, where each of its output values and ids stands in the joined batch.
  std::vector<std::vector<std::size_t>> outputs;
  std::vector<std::vector<std::size_t>> ids;
  std::vector<float> gradient;
};

// Every rank draws the same one.
struct ShardedScenario {
  ShardedScenario(std::uint64_t seed, int its_ranks) : random(seed), ranks(its_ranks) {
    optimizer = {.kind = static_cast<OptimizerKind>(seed % 8),
                 .learning_rate = 0.05F,
                 .weight_decay = pick({0.0F, 0.1F}),
                 .max_gradient = pick({0.0F, 0.5F}),
                 .max_norm = pick({0.0F, 0.0F, 0.0F, 0.5F})};
    // With a tiny eps, a mean's gradient that cancels to nearly zero would make a full step of either sign.
    if (optimizer.kind != OptimizerKind::sgd && optimizer.kind != OptimizerKind::lars) optimizer.eps = 0.1F;
    options = {.pooling = static_cast<Pooling>(seed / 8 % 3), .seed = seed};
    const std::int64_t dim = pick({1, 5, 16, 33});
    for (int index = 0; index < 5; ++index) {
      tables.push_back({.rows = pick({1, 3, 50, 1000}),
                        .dim = options.pooling == Pooling::none ? dim : pick({1, 5, 16, 33}),
                        .init_bound = 0.5F});
      wishes.table_kinds.push_back(
          pick({automatic, table, row, replicated, needs_whole_rows(optimizer) ? row : column}));
      options.feature_tables.push_back(index);
    }
    options.feature_tables.insert(options.feature_tables.begin() + 1, {pick({0, 3}), 4});
  }

  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[random.below(items.size())];
  }
  // Sums of these are exact, so that a lost or doubled id cannot hide in a tolerance.
  float eighths() { return static_cast<float>(random.below(17)) / 8 - 1; }

  JoinedStep next_step() {
    const bool is_pooled = options.pooling != Pooling::none;
    const std::size_t features = options.feature_tables.size();
    JoinedStep step{.own = std::vector<OwnedBatch>(ranks),
                    .outputs = decltype(step.outputs)(ranks),
                    .ids = decltype(step.ids)(ranks)};
    std::vector<std::vector<std::int64_t>> sizes;
    std::vector<bool> is_weighted;
    for (OwnedBatch& own : step.own) {
      sizes.emplace_back(features, pick({0, 1, 9, 200}));
      is_weighted.push_back(is_pooled && pick({false, true}));
      if (!is_pooled || pick({true, true, false})) continue;
      for (std::int64_t& size : sizes.back()) size = static_cast<std::int64_t>(random.below(12));
      own.batch_sizes = sizes.back();
    }
    for (std::size_t feature = 0; feature < features; ++feature) {
      for (int rank = 0; rank < ranks; ++rank)
        add_bags(feature, sizes[rank][feature], is_weighted[rank], rank, step);
    }
    if (!is_pooled) step.joined.weights.clear();
    std::size_t size = 0;
    for (int rank = 0; rank < ranks; ++rank) size += place_outputs(sizes[rank], size, rank, step);
    for (; size > 0; --size) step.gradient.push_back(eighths());
    return step;
  }

  void add_bags(std::size_t feature, std::int64_t bags, bool is_weighted, int rank, JoinedStep& step) {
    OwnedBatch& own = step.own[rank];
    step.joined.batch_sizes.push_back(bags);
    const int longest = pick({0, 3, 12});
    for (; bags > 0; --bags) {
      for (std::uint64_t left = longest == 0 ? 1 : random.below(longest + 1); left > 0; --left) {
        step.ids[rank].push_back(step.joined.indices.size());
        own.indices.push_back(
            static_cast<std::int64_t>(random.below(tables[options.feature_tables[feature]].rows)));
        if (is_weighted) own.weights.push_back(eighths());
        step.joined.indices.push_back(own.indices.back());
        step.joined.weights.push_back(is_weighted ? own.weights.back() : 1);
      }
      for (OwnedBatch* batch : {&own, &step.joined}) batch->offsets.push_back(std::ssize(batch->indices));
    }
  }

  // The joined output holds, for each rank and then each feature, its bags.
  std::size_t place_outputs(const std::vector<std::int64_t>& sizes, std::size_t start, int rank,
                            JoinedStep& step) const {
    std::vector<std::size_t>& places = step.outputs[rank];
    const auto add = [&](std::size_t first, std::size_t count) {
      for (std::size_t place = first; place < first + count; ++place) places.push_back(place);
    };
    if (options.pooling == Pooling::none) {
      for (const std::size_t id : step.ids[rank]) add(id * tables[0].dim, tables[0].dim);
      return places.size();
    }
    const bool is_plain = step.own[rank].batch_sizes.empty();
    for (std::int64_t bag = 0; bag < (is_plain ? sizes[0] : 1); ++bag) {
      std::size_t first = start;
      for (std::size_t feature = 0; feature < sizes.size(); ++feature) {
        const std::int64_t dim = tables[options.feature_tables[feature]].dim;
        add(first + bag * dim, is_plain ? dim : dim * sizes[feature]);
        first += dim * sizes[feature];
      }
    }
    return places.size();
  }

  detail::RandomStream random;
  int ranks;
  std::vector<Table> tables;
  Optimizer optimizer;
  EmbeddingOptions options;
  PlanOptions wishes;
};

template <class T>
std::vector<float> taken(const std::vector<T>& values, const std::vector<std::size_t>& places) {
  std::vector<float> result;
  result.reserve(places.size());
  for (const std::size_t place : places) result.push_back(static_cast<float>(values.at(place)));
  return result;
}

template <class T>
double largest_gap(const std::vector<float>& actual, const std::vector<T>& expected) {
  double gap = actual.size() == expected.size() ? 0 : INFINITY;
  for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    const double its = std::abs(actual[i] - expected[i]) / std::max<double>(1, std::abs(expected[i]));
    gap = std::isnan(its) ? INFINITY : std::max(gap, its);
  }
  return gap;
}

std::vector<float> whole_rows(const ShardedEmbeddingTables& tables, std::size_t index) {
  std::vector<float> values(tables.tables()[index].rows * tables.tables()[index].dim);
  tables.read_rows(index, 0, values);
  return values;
}

void check_scenario(const ProcessGroup& world, std::uint64_t seed) {
  SCOPED_TRACE(seed);
  ShardedScenario scenario(seed, world.size());
  const int rank = world.rank();
  ShardedEmbeddingTables sharded(world, scenario.tables, scenario.optimizer, scenario.options,
                                 scenario.wishes);
  EmbeddingTables alone(scenario.tables, scenario.optimizer, scenario.options);
  Twin twin(alone);
  const double tolerance = scenario.optimizer.kind == OptimizerKind::sgd ? 1e-5 : 1e-4;
  // The next step's ids travel during this one.
  std::array<Lookup, 2> lookups;
  JoinedStep next = scenario.next_step();
  for (int number = 0; number < 3; ++number) {
    const JoinedStep step = std::exchange(next, scenario.next_step());
    sharded.prefetch(next.own[rank].view(), lookups[1 - number % 2]);
    const OwnedBatch& own = step.own[rank];
    std::vector<float> output(sharded.output_size(own.view()), NAN);
    sharded.forward(own.view(), output, lookups[number % 2]);
    EXPECT_LT(largest_gap(output, taken(twin.forward(step.joined), step.outputs[rank])), tolerance);
    std::vector<float> weight_gradient(own.weights.size(), NAN);
    sharded.backward(lookups[number % 2], taken(step.gradient, step.outputs[rank]), {weight_gradient});
    const Doubles expected = twin.backward(step.gradient);
    EXPECT_LT(own.weights.empty() ? 0 : largest_gap(weight_gradient, taken(expected, step.ids[rank])),
              tolerance);
  }
  for (std::size_t index = 0; index < scenario.tables.size(); ++index)
    EXPECT_LT(largest_gap(whole_rows(sharded, index), twin.weights[index]), tolerance)
        << name_of(sharded.placements()[index].kind);
}

TEST(ShardedOperator, EveryOptimizerAndPoolingMatchesTheReference) {
  const ScopedThreads alone(1);
  for (const int ranks : {1, 2, 3, 4}) {
    on_ranks(ranks, [&](const ProcessGroup& world) {
      for (int seed = 0; seed < trials(ranks == 1 ? 4 : 48); ++seed) check_scenario(world, 48 * ranks + seed);
    });
  }
}

TEST(ShardedOperator, FirstWeightsAndStochasticRoundingDoNotDependOnSharding) {
  const std::vector<Table> tables(4, {.rows = 41, .dim = 27, .precision = Precision::bf16});
  on_ranks(3, [&](const ProcessGroup& world) {
    ShardedEmbeddingTables sharded(world, tables, {}, {.seed = 5},
                                   PlanOptions{.table_kinds = {table, row, column, replicated}});
    EmbeddingTables alone(tables, {}, {.seed = 5});
    const OwnedBatch batch{{3, 40, 17, 0}, {0, 1, 2, 3, 4}};
    const OwnedBatch nothing;
    for (int step = 0; step < 9; ++step) {
      alone.backward(std::vector<float>(alone.forward(batch.view()).size(), 0.003F));
      sharded.backward(std::vector<float>(
          sharded.forward((step % 3 == world.rank() ? batch : nothing).view()).size(), 0.003F));
    }
    for (std::size_t index = 0; index < tables.size(); ++index)
      EXPECT_EQ(whole_rows(sharded, index), rows_of(alone, index));
  });
}

TEST(ShardedOperator, AccumulatesAndFreezes) {
  on_ranks(2, [](const ProcessGroup& world) {
    const std::vector<Table> tables(3, {.rows = 2, .dim = 1, .init_bound = 0});
    ShardedEmbeddingTables sharded(world, tables, {.kind = OptimizerKind::adagrad, .learning_rate = 1}, {},
                                   PlanOptions{.table_kinds = {row, replicated, row}});
    sharded.set_frozen(2, true);
    const OwnedBatch batch{{1, 1, 1}, {0, 1, 2, 3}};
    for (const float gradient : {3.0F, -4.0F}) {
      sharded.forward(batch.view());
      sharded.accumulate(std::vector<float>(3, gradient));
    }
    sharded.apply_accumulated();
    // Adagrad's first step is the sign of the summed gradient.
    for (const std::size_t index : {0, 1}) EXPECT_THAT(whole_rows(sharded, index), ElementsAre(0, 1));
    EXPECT_THAT(whole_rows(sharded, 2), ElementsAre(0, 0));
    EXPECT_EQ(sharded.step(), 1);
  });
}

TEST(ShardedOperator, OneRanksBadBatchIsAnErrorOnAllAndChangesNothing) {
  on_ranks(3, [](const ProcessGroup& world) {
    ShardedEmbeddingTables sharded(world, {{"users", 10, 2}}, {}, {}, PlanOptions{.kind = row});
    const std::vector<float> before = whole_rows(sharded, 0);
    const OwnedBatch good{{9}, {0, 1}};
    const auto with_one = [&](const OwnedBatch& bad) {
      sharded.forward((world.rank() == 1 ? bad : good).view());
    };
    EXPECT_THAT(error_of<IndexError>([&] { with_one({{10}, {0, 1}}); }),
                HasSubstr("rank 1: id 10 in bag 0 of feature 0 is outside table \"users\""));
    EXPECT_THAT(error_of([&] { with_one({{1}, {}}); }), HasSubstr("rank 1: there are no offsets"));
    with_one(good);
    sharded.set_learning_rate(world.rank() == 2 ? 0.5F : 0.25F);
    with_one(good);
    EXPECT_THAT(error_of([&] { sharded.backward(std::vector<float>(2, 1)); }),
                HasSubstr("learning_rate=0.5"));
    EXPECT_EQ(whole_rows(sharded, 0), before);

    Lookup lookup;
    std::vector<float> output(2);
    sharded.prefetch(good.view(), lookup);
    EXPECT_THAT(error_of([&] { sharded.forward(OwnedBatch{{8}, {0, 1}}.view(), output, lookup); }),
                HasSubstr("another batch"));
    sharded.forward(good.view(), output, lookup);
    EXPECT_THAT(output, ElementsAre(before[18], before[19]));
  });
}

TEST(ShardedOperator, RefusesWhatItCannotHonour) {
  on_ranks(2, [](const ProcessGroup& world) {
    const auto make = [&](std::int64_t rows, const Optimizer& optimizer, const Placement& placement) {
      return ShardedEmbeddingTables(world, {{"t", rows, 8}}, optimizer, {}, std::vector{placement});
    };
    const Placement halves{column, {0, 1}};
    EXPECT_THAT(error_of([&] { make(5, {.kind = OptimizerKind::rowwise_adagrad}, halves); }),
                HasSubstr("rowwise_adagrad needs whole rows"));
    EXPECT_THAT(error_of([&] { make(5, {}, halves).set_optimizer({.max_norm = 1}); }),
                HasSubstr("max_norm needs whole rows"));
    EXPECT_THAT(error_of([&] { make(5, {}, {row, {0, 2}}); }), HasSubstr("on rank 2, but there are 2"));
    EXPECT_THAT(error_of([&] { make(5 + world.rank(), {}, halves); }), HasSubstr("the ranks disagree"));
  });
}

}  // namespace
}  // namespace holdall::test
