#include <sys/resource.h>

#include <set>
#include <thread>

#include "holdall/monitoring/benchmark_params_reporter.h"
#include "holdall/monitoring/recorder.h"
#include "holdall/monitoring/reporters.h"
#include "tests/device/gate.h"
#include "tests/monitoring/traffic.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

class KeepingReporter : public StatsReporter {
 public:
  explicit KeepingReporter(std::int64_t its_interval = 1) : StatsReporter(its_interval) {}

  std::vector<std::int64_t> steps() const {
    std::vector<std::int64_t> numbers;
    numbers.reserve(kept.size());
    for (const StepStats& stats : kept) numbers.push_back(stats.step);
    return numbers;
  }

  std::vector<StepStats> kept;
  bool throws = false;

 private:
  void report(const StepStats& stats) override {
    kept.push_back(stats);
    if (throws) throw std::runtime_error("broken");
  }
};

std::vector<std::shared_ptr<Observer>> every_file_monitor(const TempDir& folder) {
  return {std::make_shared<JsonLinesReporter>(folder / "stats.jsonl", 1),
          std::make_shared<PrometheusReporter>(folder / "stats.prom", 1),
          std::make_shared<PerfettoReporter>(folder / "trace.json", 1),
          std::make_shared<Recorder>(folder / "batches.rec", 0),
          std::make_shared<BenchmarkParamsReporter>(folder / "params.json")};
}

void expect_weights_of_a_plain_run(EmbeddingTables& tables, int steps) {
  EmbeddingTables plain = three_features();
  run_steps(plain, steps);
  for (const std::size_t table : {0, 1}) {
    EXPECT_TRUE(std::ranges::equal(tables.weights(table), plain.weights(table)));
    EXPECT_TRUE(std::ranges::equal(tables.optimizer_state(table)[0], plain.optimizer_state(table)[0]));
  }
}

TEST(Stats, CountAsASetDoesOnAnyThreads) {
  for (const int threads : {1, 3}) {
    const ScopedThreads scope(threads);
    EmbeddingTables tables = three_features();
    const auto reporter = std::make_shared<KeepingReporter>();
    tables.add_observer(reporter);
    const int bags = 20'000;
    const StoredBatch stored = random_batch(1, bags);
    const Batch batch = stored.view();
    tables.backward(tables.forward(batch));

    std::array<std::multiset<std::int64_t>, 2> ids;
    for (const int feature : {0, 1, 2}) {
      for (auto i = batch.offsets[feature * bags]; i < batch.offsets[(feature + 1) * bags]; ++i)
        ids[feature % 2].insert(batch.indices[i]);
    }
    ASSERT_EQ(reporter->kept.size(), 1);
    const StepStats& stats = reporter->kept[0];
    EXPECT_THAT(stats.ids, ElementsAre(ids[0].size(), ids[1].size()));
    EXPECT_THAT(stats.distinct_rows, ElementsAre(std::set(ids[0].begin(), ids[0].end()).size(), 9));
    EXPECT_THAT(stats.info->memory_bytes, ElementsAre(50'000 * 24 * (2 + 4), 9 * 4 * (4 + 4)));
    EXPECT_EQ(stats.info->tables[1].name, "table-1");
    EXPECT_GT(stats.forward.milliseconds, 0);
    EXPECT_GT(stats.backward_ms(), 0);
  }
}

TEST(Stats, FollowTheIntervalAndSkipRefusedAndUnobservedPasses) {
  EmbeddingTables tables = three_features();
  const auto reporter = std::make_shared<KeepingReporter>(3);
  tables.add_observer(reporter);
  Lookup hidden;
  hidden.set_observed(false);
  const StoredBatch batch = random_batch(1);
  std::vector<float> output(tables.output_size(batch.view()));
  tables.forward(batch.view(), output, hidden);
  EXPECT_THROW(tables.forward({std::vector{0, 99, 0}, std::vector{0, 1, 2, 3}}), IndexError);
  run_steps(tables, 8);
  EXPECT_THAT(reporter->steps(), ElementsAre(3, 6));
  tables.remove_observer(*reporter);
  run_steps(tables, 8);
  EXPECT_EQ(reporter->kept.size(), 2);
}

TEST(Stats, CoverStepsWithoutAnUpdate) {
  EmbeddingTables tables = three_features(BoundsCheck::ignore);
  const auto reporter = std::make_shared<KeepingReporter>();
  tables.add_observer(reporter);
  const std::vector offsets = {0, 1, 2, 3};
  tables.forward({std::vector{-4, 99, 50'000}, offsets});
  tables.accumulate(tables.forward({std::vector{1, 1, 2}, offsets}));
  tables.accumulate(tables.forward({std::vector{3, 1, 2}, offsets}));
  tables.apply_accumulated();
  tables.forward({std::vector{1, 1, 1}, offsets});
  ASSERT_THAT(reporter->steps(), ElementsAre(1, 2, 3));
  const std::vector<StepStats>& kept = reporter->kept;
  EXPECT_THAT(kept[0].bad_ids, ElementsAre(2, 1));
  EXPECT_FALSE(kept[0].backward_ms());
  EXPECT_EQ(kept[1].backward.size(), 1);
  EXPECT_THAT(kept[1].distinct_rows, ElementsAre());
  EXPECT_EQ(kept[2].backward.size(), 2);
  EXPECT_THAT(kept[2].distinct_rows, ElementsAre(3, 1));
  reporter->flush();
  EXPECT_THAT(reporter->steps(), ElementsAre(1, 2, 3, 4));
}

TEST(Stats, DoNotWaitForUnfinishedEvents) {
  KeepingReporter reporter;
  const OperatorInfo info{.tables = {{.rows = 1, .dim = 1}}, .memory_bytes = {4}};
  const std::vector<std::int64_t> one = {1};
  const Stream device;
  const auto timing = std::make_shared<PassTiming>(device);
  Gate gate(device);
  timing->start.record(device);
  timing->end.record(device);
  reporter.attach(info);
  reporter.observe(info, ObservedForward{.step = 1, .timing = timing, .ids = one, .bad_ids = one});
  reporter.observe(info, ObservedBackward{1, timing, one});
  EXPECT_THAT(reporter.steps(), ElementsAre());
  gate.open();
  reporter.detach(info);
  EXPECT_THAT(reporter.steps(), ElementsAre(1));
}

TEST(Stats, TakeForwardPassesFromSeveralThreadsAndOperators) {
  const auto reporter = std::make_shared<KeepingReporter>();
  {
    std::array operators = {three_features(), three_features()};
    operators[0].add_observer(reporter);
    EXPECT_THAT(error_of([&] { operators[0].add_observer(reporter, "b"); }), HasSubstr("already"));
    EXPECT_THAT(error_of([&] { operators[1].add_observer(reporter); }), HasSubstr("give each its own"));
    operators[1].add_observer(reporter, "second");
    const StoredBatch batch = random_batch(1);
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&batch, &tables = operators[thread % 2]] {
        std::vector<float> output(tables.output_size(batch.view()));
        for (int round = 0; round < 200; ++round) {
          Lookup lookup;
          tables.forward(batch.view(), output, lookup);
        }
      });
    }
  }
  std::set<std::pair<std::string, std::int64_t>> seen;
  for (const StepStats& stats : reporter->kept) seen.emplace(stats.info->name, stats.step);
  EXPECT_EQ(seen.size(), 800);
  EXPECT_EQ(reporter->kept.size(), 800);
}

TEST(Monitors, ChangeNoBitAndOneThatThrowsIsReportedOnce) {
  const TempDir folder;
  const CapturedLog log;
  EmbeddingTables tables = three_features();
  const auto broken = std::make_shared<KeepingReporter>();
  broken->throws = true;
  tables.add_observer(broken);
  const auto monitors = every_file_monitor(folder);
  for (const auto& monitor : monitors) tables.add_observer(monitor);
  run_steps(tables, 20);
  expect_weights_of_a_plain_run(tables, 20);
  for (const auto& monitor : monitors) monitor->flush();
  EXPECT_EQ(broken->failure(), "broken");
  EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr("the stats reporter failed"), HasSubstr("broken"))));
  EXPECT_EQ(std::ranges::count(contents(folder / "stats.jsonl"), '\n'), 20);
}

// Writes past this size fail, as on a disk that fills up.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;

 private:
  rlimit before_{};
};

TEST(Monitors, EachReportsAFullDiskOnceAndLeavesOnlyWholePieces) {
  const TempDir folder;
  const CapturedLog log;
  {
    const FileSizeLimit limit(1000);
    EmbeddingTables tables = three_features();
    for (const auto& monitor : every_file_monitor(folder)) tables.add_observer(monitor);
    run_steps(tables, 20);
    expect_weights_of_a_plain_run(tables, 20);
  }
  EXPECT_THAT(log.lines, AllOf(::testing::SizeIs(5), ::testing::Each(HasSubstr("File too large"))));
  EXPECT_THAT(contents(folder / "stats.jsonl"), ::testing::EndsWith("}]}\n"));
  EXPECT_THAT(contents(folder / "trace.json"), ::testing::EndsWith("}\n]\n"));
  EXPECT_FALSE(Recording(folder / "batches.rec").next());
  EXPECT_EQ(log.lines.size(), 5);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
}

TEST(Monitors, LeaveAFileAloneUntilTheyWatchAndYieldItToALaterOne) {
  const TempDir folder;
  const CapturedLog log;
  EmbeddingTables first = three_features();
  const auto earlier = std::make_shared<JsonLinesReporter>(folder / "stats.jsonl", 1);
  first.add_observer(earlier, "earlier");
  run_steps(first, 1);
  const auto later = std::make_shared<JsonLinesReporter>(folder / "stats.jsonl", 1);
  later->flush();
  EXPECT_THAT(contents(folder / "stats.jsonl"), HasSubstr("earlier"));

  EmbeddingTables second = three_features();
  second.add_observer(later, "later");
  run_steps(second, 1);
  run_steps(first, 1);
  earlier->flush();
  EXPECT_THAT(contents(folder / "stats.jsonl"), AllOf(HasSubstr("later"), Not(HasSubstr("earlier"))));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("taken over")));
}

TEST(Stats, KeepOneOperatorsStepOpenWhenAnotherGoes) {
  const auto reporter = std::make_shared<KeepingReporter>();
  EmbeddingTables tables = three_features();
  tables.add_observer(reporter);
  const auto output = tables.forward(random_batch(1).view());
  three_features().add_observer(reporter, "brief");
  tables.backward(output);
  ASSERT_THAT(reporter->steps(), ElementsAre(1));
  EXPECT_TRUE(reporter->kept[0].backward_ms());
}

TEST(Monitors, ReplaceOnlyTheirOwnFiles) {
  const TempDir folder;
  for (int run = 0; run < 2; ++run) {
    EmbeddingTables tables = three_features();
    for (const auto& monitor : every_file_monitor(folder)) tables.add_observer(monitor);
    run_steps(tables, 2);
  }
  EXPECT_EQ(std::ranges::count(contents(folder / "stats.jsonl"), '\n'), 2);
  EXPECT_THAT(error_of([&] { Recorder{folder / "stats.jsonl"}; }), HasSubstr("would be lost"));
  const auto data = folder.write("clicks.csv", "a,b\n");
  EXPECT_THAT(error_of([&] { JsonLinesReporter{data}; }), HasSubstr("would be lost"));
  EXPECT_EQ(contents(data), "a,b\n");
  EXPECT_THROW(PrometheusReporter{data / "below"}, IoError);

  const ScopedEnvironment environment({{"RANK", "2"}, {"WORLD_SIZE", "3"}});
  three_features().add_observer(std::make_shared<PerfettoReporter>(folder / "{rank}/trace-{rank}.json"));
  EXPECT_THAT(contents(folder / "2/trace-2.json"), HasSubstr("rank 2"));
}

}  // namespace
}  // namespace holdall::test
