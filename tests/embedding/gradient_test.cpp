// Borrowed memory, accumulation, and gradients for an optimizer outside the operator.
#include "tests/embedding/twin.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization): a few small vectors
const OwnedBatch kWeighted{.indices = {2, 0, 2, 1}, .offsets = {0, 3, 4}, .weights = {1, 2, 3, 4}};
const OwnedBatch kPlain{.indices = {2, 1}, .offsets = {0, 1, 2}};
const std::vector<float> kGradient = {1, 10, 100};
// NOLINTEND(bugprone-throwing-static-initialization)

EmbeddingTables two_tables(const Optimizer& optimizer = {.learning_rate = 1}) {
  return EmbeddingTables({{.rows = 300, .dim = 2, .init_bound = 0}, {.rows = 2, .dim = 1, .init_bound = 0}},
                         optimizer);
}

TEST(Borrowing, TheOperatorWorksInTheCallersMemory) {
  EmbeddingTables tables = EmbeddingTables::without_memory(
      {{.name = "a", .rows = 3, .dim = 2}}, {.kind = OptimizerKind::rowwise_adagrad, .learning_rate = 1});
  const OwnedBatch batch{.indices = {1}, .offsets = {0, 1}};
  EXPECT_THAT(error_of([&] { tables.forward(batch.view()); }), HasSubstr("no memory yet"));
  std::vector<float> weights = {0, 0, 5, 6, 0, 0};
  std::vector<float> state = {0, 3, 0};
  const auto bytes = std::as_writable_bytes(std::span(weights));
  const auto error = [](EmbeddingTables& borrower, const TableMemory& memory) {
    return error_of([&] { borrower.borrow(std::span(&memory, 1)); });
  };
  EXPECT_THAT(error(tables, {bytes.first(20), {state}}), HasSubstr("table \"a\" needs 24 bytes"));
  EXPECT_THAT(error(tables, {bytes, {}}), HasSubstr("needs 1 arrays"));
  EXPECT_THAT(error(tables, {bytes, {weights}}), HasSubstr("needs 3 floats"));
  EmbeddingTables owner({{.rows = 3, .dim = 2}});
  EXPECT_THAT(error(owner, {bytes, {}}), HasSubstr("its own memory"));

  tables.borrow(std::vector<TableMemory>{{bytes, {state}}});
  EXPECT_THAT(tables.forward(batch.view()), ElementsAre(5, 6));
  tables.backward(std::vector<float>{1, -1});
  EXPECT_THAT(weights, ElementsAre(0, 0, 4.5, 6.5, 0, 0));
  EXPECT_THAT(state, ElementsAre(0, 4, 0));
}

TEST(Accumulation, BatchesWithAndWithoutWeightsJoinInOneUpdate) {
  EmbeddingTables tables = two_tables({.kind = OptimizerKind::adagrad});
  for (const OwnedBatch& batch : {kPlain, kWeighted, kPlain}) {
    tables.forward(batch.view());
    tables.accumulate(kGradient);
  }
  EXPECT_EQ(tables.accumulated(), 3);
  EXPECT_EQ(tables.step(), 0);
  tables.forward(kPlain.view());
  tables.backward(kGradient);
  tables.apply_accumulated();
  EXPECT_EQ(tables.step(), 1);
  const std::span<float> squares = tables.optimizer_state(0)[0];
  EXPECT_THAT(std::vector(squares.begin(), squares.begin() + 6), ElementsAre(4, 400, 0, 0, 49, 4900));
  EXPECT_EQ(tables.optimizer_state(1)[0][1], 700 * 700);
}

TEST(Accumulation, TheUpdateTakesTheSettingsOfItsOwnMomentAndSkipsWhatIsFrozenOrDiscarded) {
  EmbeddingTables tables = two_tables();
  for (const bool discard : {true, false}) {
    tables.forward(kPlain.view());
    tables.accumulate(kGradient);
    if (discard) tables.discard_accumulated();
  }
  tables.set_learning_rate(2);
  tables.set_frozen(0, true);
  tables.apply_accumulated();
  EXPECT_THAT(rows_of(tables, 0), testing::Each(0));
  EXPECT_THAT(rows_of(tables, 1), ElementsAre(0, -200));
}

TEST(Gradients, DenseAndSparseOnesChangeNoRow) {
  EmbeddingTables tables = two_tables();
  Lookup lookup;
  OwnedBatch batch = kWeighted;
  batch.indices = {257, 2, 257, 1};
  tables.write_rows(1, 1, std::vector<float>{3});
  tables.prepare(batch.view(), lookup);

  const std::vector<SparseGradient> sparse = tables.sparse_gradient(lookup, kGradient);
  EXPECT_THAT(sparse[0].rows, ElementsAre(2, 257));
  EXPECT_THAT(sparse[0].values, ElementsAre(2, 20, 4, 40));
  EXPECT_THAT(sparse[1].values, ElementsAre(400));

  std::vector<float> second = {1, 1};
  const std::vector<std::span<float>> sums = {{}, second};
  EXPECT_THAT(error_of([&] { tables.add_dense_gradient(lookup, kGradient, sums); }),
              HasSubstr("table 0 needs 600 floats"));
  tables.set_frozen(0, true);
  tables.add_dense_gradient(lookup, kGradient, sums);
  EXPECT_THAT(second, ElementsAre(1, 401));
  EXPECT_THAT(tables.sparse_gradient(lookup, kGradient)[0].rows, ElementsAre());

  std::vector<float> of_weights(4, NAN);
  tables.weight_gradient(lookup, kGradient, {of_weights});
  EXPECT_THAT(of_weights, ElementsAre(0, 0, 0, 300));
  EXPECT_THAT(rows_of(tables, 1), ElementsAre(0, 3));
  EXPECT_EQ(tables.step(), 0);
}

TEST(Gradients, APreparedLookupIsRepairedButNotCountedAgain) {
  EmbeddingTables tables({{.rows = 2, .dim = 1, .init_bound = 0}}, {.learning_rate = 1},
                         {.bounds_check = BoundsCheck::ignore});
  Lookup lookup;
  tables.prepare(OwnedBatch{.indices = {1, 7}, .offsets = {0, 9}}.view(), lookup);
  EXPECT_EQ(lookup.bounds_violations(), 2);
  EXPECT_EQ(tables.bounds_violations(), 0);
  tables.backward(lookup, std::vector<float>{1});
  EXPECT_THAT(rows_of(tables, 0), ElementsAre(-1, -1));
}

}  // namespace
}  // namespace holdall::test
