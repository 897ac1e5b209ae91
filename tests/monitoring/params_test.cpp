#include <cmath>
#include <numeric>
#include <random>

#include "holdall/monitoring/benchmark_params_reporter.h"
#include "tests/monitoring/traffic.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using Ids = std::vector<std::int64_t>;

// One id in each bag, drawn by the standard library and not by Holdall's own sampler.
IdDistribution fit_zipf(double exponent, std::int64_t rows, std::size_t batch_size, std::size_t batches) {
  std::vector<double> weights(rows);
  for (std::int64_t rank = 0; rank < rows; ++rank) weights[rank] = std::pow(rank + 1, -exponent);
  std::discrete_distribution<std::int64_t> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(rows + batches);
  Ids offsets(batch_size + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  std::vector<Ids> ids(batches, Ids(batch_size));
  std::vector<Batch> views;
  for (Ids& some : ids) {
    std::ranges::generate(some, [&] { return zipf(random); });
    views.push_back({some, offsets});
  }
  return estimate_benchmark_params({.tables = {{.rows = rows, .dim = 4}}, .feature_tables = {0}}, views)
      .features[0]
      .ids;
}

TEST(Params, RecoverKnownExponents) {
  for (const double exponent : {0.8, 1.0, 1.05, 1.2, 1.5}) {
    for (const std::int64_t rows : {1000, 200'000}) {
      EXPECT_NEAR(fit_zipf(exponent, rows, 8192, 1).zipf_s, exponent, 0.1) << rows;
      EXPECT_NEAR(fit_zipf(exponent, rows, 512, 100).zipf_s, exponent, 0.1) << rows;
    }
  }
  EXPECT_LT(fit_zipf(0, 50'000, 4096, 8).zipf_s, 0.2);
}

TEST(Params, DescribeEmptyFeaturesTinyTablesAndInt32) {
  const OperatorInfo info{.tables = {{.rows = 2, .dim = 4}, {.rows = 0, .dim = 8}, {.rows = 1, .dim = 4}},
                          .feature_tables = {0, 1, 2}};
  const std::vector<std::int32_t> indices = {1, 1, 1, 0, 0, 0};
  const Ids offsets = {0, 1, 4, 4, 4, 5, 6};
  const std::array batches = {Batch{indices, offsets}};
  const BenchmarkParams params =
      BenchmarkParams::from_json(estimate_benchmark_params(info, batches).to_json());
  EXPECT_FALSE(params.int64_indices);
  EXPECT_TRUE(params.int64_offsets);
  EXPECT_EQ(params.features[0].batch_size, 2);
  EXPECT_EQ(params.features[0].bag_mean, 2);
  EXPECT_DOUBLE_EQ(params.features[0].bag_deviation, std::sqrt(2));
  EXPECT_THAT(params.features[0].ids.heavy_hitters, ElementsAre(0.75, 0.25));
  EXPECT_EQ(params.features[1].bag_mean, 0);
  EXPECT_THAT(params.features[1].ids.heavy_hitters, ElementsAre());
  EXPECT_THAT(params.features[2].ids.heavy_hitters, ElementsAre(1));
  EXPECT_THAT(params.ids.heavy_hitters, ElementsAre(0.5, 0.5));
}

TEST(Params, AreWrittenAtTheWindowsEndAndDoNotDependOnWhichIdsWereUsed) {
  const TempDir folder;
  for (const bool mirrored : {false, true}) {
    EmbeddingTables tables({{.rows = 1000, .dim = 4}});
    const auto path = folder / (mirrored ? "mirrored.json" : "plain.json");
    tables.add_observer(std::make_shared<BenchmarkParamsReporter>(path, StepWindow{.first = 2, .count = 3}));
    detail::RandomStream random(1);
    for (int step = 1; step <= 4; ++step) {
      EXPECT_FALSE(std::filesystem::exists(path));
      Ids ids(500);
      for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random.below(1 + random.below(1000)));
      for (std::int64_t& id : ids) id = mirrored ? 999 - id : id;
      tables.forward({ids, Ids{0, 200, 500}});
    }
    EXPECT_EQ(BenchmarkParams::from_json(contents(path)).batches, 3);
  }
  EXPECT_EQ(contents(folder / "plain.json"), contents(folder / "mirrored.json"));
}

TEST(Params, NameTheKeyThatIsWrong) {
  const auto error_for = [](const std::string& from, const std::string& to) {
    std::string text = R"({"T": 2, "E": 10.0, "D": 4, "batch_params": {"B": 8}, "pooling_params": {"L": 2},
                           "indices_params": {"heavy_hitters": [0.5], "zipf_q": 1, "zipf_s": 1.1}})";
    EXPECT_EQ(BenchmarkParams::from_json(text).features.size(), 2);
    return error_of([&] { BenchmarkParams::from_json(text.replace(text.find(from), from.size(), to)); });
  };
  EXPECT_THAT(error_for("\"B\"", "\"b\""), HasSubstr("batch_params.B is missing"));
  EXPECT_THAT(error_for("10.0", "10.5"), HasSubstr("E must be a whole number"));
  EXPECT_THAT(error_for("[0.5]", "[0.5, 0.6]"), HasSubstr("add up to at most 1"));
  EXPECT_THAT(error_for("\"L\": 2", "\"L\": 2, \"Ls\": [1]"), HasSubstr("Ls must be a list of 2 items"));
  EXPECT_THAT(error_for("\"T\"", R"("holdall": {"version": 2}, "T")"), HasSubstr("upgrade"));
  EXPECT_THAT(error_for("}}", "}"), HasSubstr("line 2"));
}

}  // namespace
}  // namespace holdall::test
