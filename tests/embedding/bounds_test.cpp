#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "tests/embedding/twin.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

EmbeddingTables make_tables(BoundsCheck bounds, Pooling pooling = Pooling::sum) {
  return EmbeddingTables({{.name = "users", .rows = 10, .dim = 2}, {.name = "items", .rows = 1000, .dim = 2}},
                         {}, {.pooling = pooling, .bounds_check = bounds});
}

HOLDALL_ON_EVERY_INSTRUCTION_SET(Bounds);

TEST_P(Bounds, ABadIdIsNamedAndChangesNoRow) {
  EmbeddingTables tables = make_tables(BoundsCheck::error);
  const std::vector<float> before = rows_of(tables, 1);
  for (const std::int64_t id : {std::int64_t{1000}, std::int64_t{-1}, std::int64_t{1} << 32, INT64_MIN}) {
    OwnedBatch batch{.indices = {1, 2, 3, 4}, .offsets = {0, 1, 2, 3, 4}};
    tables.forward(batch.view());
    batch.indices[3] = id;
    EXPECT_EQ(error_of<IndexError>([&] { tables.forward(batch.view()); }),
              "id " + std::to_string(id) +
                  " in bag 1 of feature 1 is outside table \"items\", which has 1000 rows");
    EXPECT_THROW(tables.backward(std::vector(8, 1.0F)), ValueError);
  }
  const std::vector<std::int32_t> narrow = {0, -1};
  EXPECT_THROW(tables.forward({narrow, std::vector{0, 1, 2}}), IndexError);
  EXPECT_EQ(rows_of(tables, 1), before);
}

TEST_P(Bounds, MalformedOffsetsAreNamed) {
  EmbeddingTables tables = make_tables(BoundsCheck::error);
  const auto error = [&](const std::vector<std::int64_t>& offsets) {
    return error_of<IndexError>([&] { tables.forward({std::vector{1, 2, 3, 4}, offsets}); });
  };
  EXPECT_THAT(error({1, 1, 2, 3, 4}), HasSubstr("the first offset is 1"));
  EXPECT_THAT(error({0, 1, 2, 3, 3}), HasSubstr("the last offset is 3, but there are 4 ids"));
  EXPECT_THAT(error({0, 3, 2, 3, 4}), HasSubstr("bag 1 of feature 0 (table \"users\") has offsets 3 to 2"));
  EXPECT_THAT(error({0, 1, 2, (std::int64_t{1} << 32) + 3, 4}), HasSubstr("bag 0 of feature 1"));
}

TEST_P(Bounds, WarningsAreLoggedOnceAndAllCounted) {
  std::vector<std::string> messages;
  set_log_handler([&](LogLevel, std::string_view message) { messages.emplace_back(message); });
  for (const BoundsCheck bounds : {BoundsCheck::warn, BoundsCheck::ignore}) {
    EmbeddingTables tables = make_tables(bounds);
    const OwnedBatch batch{.indices = {10, 2, -5}, .offsets = {0, 1, 3}};
    const std::vector<float> repaired = tables.forward({std::vector{0, 2, 0}, batch.offsets});
    EXPECT_EQ(tables.forward(batch.view()), repaired);
    tables.forward(batch.view());
    EXPECT_EQ(tables.bounds_violations(), 4);
    EXPECT_THAT(batch.indices, ElementsAre(10, 2, -5));
  }
  set_log_handler({});
  EXPECT_THAT(messages, ElementsAre(HasSubstr("id 10 in bag 0 of feature 0")));
}

TEST_P(Bounds, AnyOffsetsAreRefusedOrRepaired) {
  const ScopedThreads threads(2);
  detail::RandomStream random(5);
  for (int trial = 0; trial < 120; ++trial) {
    const Pooling pooling = trial % 3 == 0 ? Pooling::none : Pooling::mean;
    OwnedBatch batch;
    for (int bag = trial % 4 == 0 ? 6000 : 6; bag > 0; --bag) {
      for (auto n = random.below(4); n > 0; --n)
        batch.indices.push_back(static_cast<std::int64_t>(random.below(10)));
      batch.offsets.push_back(std::ssize(batch.indices));
    }
    const std::int64_t ids = std::ssize(batch.indices);
    const std::array<std::int64_t, 7> wild = {-1, 0, ids / 2, ids, ids + 1, INT64_MAX, INT64_MIN};
    for (int n = 0; n < 2; ++n)
      batch.offsets[random.below(batch.offsets.size())] = wild[random.below(wild.size())];

    OwnedBatch clean = batch;
    std::int64_t highest = 0;
    if (pooling == Pooling::none) clean.offsets.front() = 0;
    for (std::int64_t& offset : clean.offsets) offset = highest = std::min(std::max(highest, offset), ids);
    clean.offsets.back() = ids;
    if (clean.offsets != batch.offsets || clean.offsets.front() != 0) {
      EXPECT_THROW(make_tables(BoundsCheck::error, pooling).forward(batch.view()), IndexError) << trial;
    }

    EmbeddingTables tables = make_tables(BoundsCheck::ignore, pooling);
    Twin twin(tables);
    const std::vector<std::int64_t> given = batch.offsets;
    const std::vector<float> output = tables.forward(batch.view());
    ASSERT_THAT(output, ::testing::Pointwise(::testing::FloatNear(1e-5F), twin.forward(clean))) << trial;
    tables.backward(output);
    twin.backward(output);
    ASSERT_THAT(rows_of(tables, 0), ::testing::Pointwise(::testing::FloatNear(1e-5F), twin.weights[0]))
        << trial;
    ASSERT_EQ(batch.offsets, given);
  }
}

}  // namespace
}  // namespace holdall::test
