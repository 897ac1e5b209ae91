#include "holdall/base/memory.h"
#include "tests/embedding/twin.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

// Row r of the table is (r, 10 r).
EmbeddingTables counting_table(const EmbeddingOptions& options = {}) {
  EmbeddingTables tables({{.rows = 3, .dim = 2}}, {.learning_rate = 1}, options);
  tables.write_rows(0, 0, std::vector<float>{0, 0, 1, 10, 2, 20});
  return tables;
}

TEST(Operator, AWorkedExample) {
  EmbeddingTables tables = counting_table({.pooling = Pooling::mean});
  const OwnedBatch batch{.indices = {1, 2, 2}, .offsets = {0, 2, 2, 3}, .weights = {2, 1, 3}};
  EXPECT_THAT(tables.forward(batch.view()), ElementsAre(2, 20, 0, 0, 6, 60));
  std::vector<float> weight_gradient(3);
  tables.backward(std::vector<float>{1, 2, 100, 100, 1, 0}, {.values = weight_gradient});
  EXPECT_THAT(weight_gradient, ElementsAre(10.5, 21, 2));
  EXPECT_THAT(rows_of(tables, 0), ElementsAre(0, 0, 0, 8, -1.5, 19));
}

TEST(Operator, BatchSizesPerFeatureGiveRankMajorOutput) {
  EmbeddingTables tables = counting_table({.feature_tables = {0, 0}});
  const OwnedBatch batch{.indices = {1, 2, 0, 1}, .offsets = {0, 1, 2, 3, 4}, .batch_sizes = {1, 1, 2, 0}};
  EXPECT_THAT(tables.forward(batch.view()), ElementsAre(1, 10, 0, 0, 1, 10, 2, 20));
}

TEST(Operator, AFeatureCanGoWithoutItsWeightGradient) {
  EmbeddingTables tables = counting_table({.feature_tables = {0, 0}});
  tables.forward(OwnedBatch{.indices = {1, 2}, .offsets = {0, 1, 2}, .weights = {1, 1}}.view());
  std::vector<float> gradient(2, NAN);
  tables.backward(std::vector(4, 1.0F), {gradient, std::vector<std::uint8_t>{0, 1}});
  EXPECT_THAT(gradient, ElementsAre(0, 22));
  EXPECT_THAT(rows_of(tables, 0), ElementsAre(0, 0, 0, 9, 1, 19));
}

TEST(Operator, EachLookupKeepsItsOwnIdsAndSettings) {
  EmbeddingTables tables = counting_table();
  OwnedBatch batch{.indices = {1}, .offsets = {0, 1}};
  std::vector<float> output(2);
  Lookup first;
  Lookup second;
  tables.forward(batch.view(), output, first);
  batch.indices = {2};
  tables.set_learning_rate(2);
  tables.forward(batch.view(), output, second);
  EXPECT_EQ(tables.step(), 0);
  const std::vector gradient(2, 1.0F);
  EXPECT_THROW(counting_table().backward(first, gradient), ValueError);
  tables.backward(second, gradient);
  tables.backward(first, gradient);
  EXPECT_THAT(rows_of(tables, 0), ElementsAre(0, 0, 0, 9, 0, 18));
  EXPECT_THROW(tables.backward(first, gradient), ValueError);
  EXPECT_EQ(tables.step(), 2);
}

TEST(Operator, RefusesBadSettings) {
  const auto error = [](const std::vector<Table>& tables, const Optimizer& optimizer,
                        const EmbeddingOptions& options) {
    return error_of([&] { const EmbeddingTables refused(tables, optimizer, options); });
  };
  const Table good{.rows = 1, .dim = 1};
  EXPECT_THAT(error({}, {}, {}), HasSubstr("at least one table"));
  EXPECT_THAT(error({{.name = "a", .rows = 0, .dim = 1}}, {}, {}), HasSubstr("table \"a\" has 0 rows"));
  EXPECT_THAT(error({{.rows = kMaxTableRows, .dim = kMaxTableDim}}, {}, {}),
              HasSubstr("this process may use"));
  EXPECT_THAT(error({good, good}, {}, {.feature_tables = {0}}), HasSubstr("no feature uses table 1"));
  EXPECT_THAT(error({good}, {}, {.feature_tables = {0, 1}}), HasSubstr("feature 1 uses table 1"));
  EXPECT_THAT(error({good, {.rows = 1, .dim = 2}}, {}, {.pooling = Pooling::none}), HasSubstr("one dim"));
  EXPECT_THAT(error({good}, {.learning_rate = NAN}, {}), HasSubstr("learning_rate"));
  EXPECT_THAT(error({good}, {.momentum = 0.5F}, {}), HasSubstr("the sgd optimizer does not use it"));
}

TEST(Operator, RefusesArraysOfTheWrongLength) {
  EmbeddingTables tables = counting_table({.feature_tables = {0, 0}});
  const auto error = [&](const OwnedBatch& batch) { return error_of([&] { tables.forward(batch.view()); }); };
  EXPECT_THAT(error({.offsets = {}}), HasSubstr("no offsets"));
  EXPECT_THAT(error({.indices = {1}, .offsets = {1}}), HasSubstr("no bag"));
  EXPECT_THAT(error({.offsets = {0, 0}}), HasSubstr("2 offsets do not fit 2 features"));
  EXPECT_THAT(error({.offsets = {0, 0, 0}, .weights = {1}}), HasSubstr("1 weights for 0 ids"));
  EXPECT_THAT(error({.offsets = {0, 0, 0}, .batch_sizes = {2, 1}}), HasSubstr("add up to 3"));
  EXPECT_THAT(error({.offsets = {0, 0, 0}, .batch_sizes = {-1, 3}}), HasSubstr("is -1"));
  std::vector<float> three(3);
  const OwnedBatch empty_bags{.offsets = {0, 0, 0}};
  EXPECT_THAT(error_of([&] { tables.forward(empty_bags.view(), three); }), HasSubstr("needs 4"));
  tables.forward(empty_bags.view());
  EXPECT_THAT(error_of([&] { tables.backward(three); }), HasSubstr("the output held 4"));
  EXPECT_THROW(tables.read_rows(0, 3, std::span(three).first(2)), IndexError);
}

TEST(Operator, FirstWeightsDependOnTheSeed) {
  const auto first = [](std::uint64_t seed) {
    return rows_of(EmbeddingTables({{.rows = 5000, .dim = 4, .init_bound = 2}}, {}, {.seed = seed}), 0);
  };
  const std::vector<float> values = first(1);
  EXPECT_EQ(values, first(1));
  EXPECT_NE(values, first(2));
  EXPECT_NEAR(std::ranges::max(values), 2, 0.01);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 20000, 0, 0.03);
}

// Zero weights take no memory until they are touched.
TEST(Operator, ReachesPastFourBillionValues) {
  if (detail::memory_limit() < std::size_t{9} << 30)
    GTEST_SKIP() << "it needs a machine with 9 GiB of memory";
  for (const auto& [rows, dim] :
       {std::pair<std::int64_t, std::int64_t>{(1 << 26) + 5, 64}, {kMaxTableRows, 1}}) {
    EmbeddingTables tables({{.rows = rows, .dim = dim, .precision = Precision::fp16, .init_bound = 0}},
                           {.learning_rate = 1});
    const OwnedBatch batch{.indices = {rows - 1, rows - 1, rows / 2 + 1, 4}, .offsets = {0, 2, 3, 4}};
    tables.forward(batch.view());
    tables.backward(std::vector(3 * dim, -1.0F));
    const std::vector<float> output = tables.forward(batch.view());
    EXPECT_THAT((std::array{output[dim - 1], output[dim], output.back()}), ElementsAre(4, 1, 1));
    std::vector<float> last(dim);
    tables.read_rows(0, rows - 1, last);
    EXPECT_THAT(last, ::testing::Each(2));
  }
}

}  // namespace
}  // namespace holdall::test
