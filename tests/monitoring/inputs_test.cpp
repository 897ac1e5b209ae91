#include "holdall/monitoring/recorder.h"
#include "tests/monitoring/traffic.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

class KeepingConsumer : public InputConsumer {
 public:
  std::vector<StoredBatch> kept;
  bool throws = false;

 private:
  void consume(const OperatorInfo&, std::int64_t step, const Batch& batch) override {
    kept.push_back(StoredBatch::copy_of(batch, step));
    if (throws) throw 7;
  }
};

void expect_same_batch(const StoredBatch& actual, const StoredBatch& expected) {
  EXPECT_EQ(actual.indices, expected.indices);
  EXPECT_EQ(actual.offsets, expected.offsets);
  EXPECT_EQ(actual.weights, expected.weights);
  EXPECT_EQ(actual.batch_sizes, expected.batch_sizes);
}

std::vector<StoredBatch> read_recording(const std::filesystem::path& path) {
  std::vector<StoredBatch> batches;
  for (Recording recording(path); auto batch = recording.next();) batches.push_back(std::move(*batch));
  return batches;
}

TEST(Multiplexer, GivesItsWindowToEveryConsumerThatWorks) {
  const TempDir folder;
  const CapturedLog log;
  const auto broken = std::make_shared<KeepingConsumer>();
  broken->throws = true;
  const auto keeper = std::make_shared<KeepingConsumer>();
  EmbeddingTables tables = three_features();
  tables.add_observer(std::make_shared<InputMultiplexer>(
      std::vector<std::shared_ptr<InputConsumer>>{broken, keeper,
                                                  std::make_shared<Recorder>(folder / "a.rec")},
      StepWindow{.first = 2, .count = 3, .every = 3}));
  run_steps(tables, 12);

  EXPECT_EQ(broken->kept.size(), 1);
  EXPECT_EQ(log.lines.size(), 1);
  for (const std::vector<StoredBatch>& batches : {keeper->kept, read_recording(folder / "a.rec")}) {
    ASSERT_EQ(batches.size(), 3);
    for (std::size_t index = 0; index < batches.size(); ++index) {
      EXPECT_EQ(batches[index].step, 2 + 3 * index);
      expect_same_batch(batches[index], random_batch(batches[index].step));
    }
  }
  const Recording recording(folder / "a.rec");
  EXPECT_THAT(recording.info().feature_tables, ElementsAre(0, 1, 0));
  EXPECT_EQ(recording.info().tables[0].name, "users");
  EXPECT_EQ(recording.info().tables[0].precision, Precision::fp16);
}

TEST(Multiplexer, ShowsBatchesAsTheyWereLookedUp) {
  const TempDir folder;
  EmbeddingTables tables = three_features(BoundsCheck::ignore);
  const auto recorder = std::make_shared<Recorder>(folder / "a.rec");
  tables.add_observer(recorder);
  using Ids = std::vector<std::int64_t>;
  const StoredBatch variable{
      .indices = Ids{5, 6, 7}, .offsets = Ids{0, 1, 2, 3}, .batch_sizes = Ids{2, 0, 1}};
  const auto output = tables.forward({Ids{8, 5, 77, -1}, Ids{1, 2, 3, 9}, std::vector{1.F, 2.F, 3.F, 4.F}});
  tables.forward(variable.view());
  tables.remove_observer(*recorder);

  const std::vector<StoredBatch> batches = read_recording(folder / "a.rec");
  ASSERT_EQ(batches.size(), 2);
  expect_same_batch(batches[0], {.indices = Ids{5, 0, 0}, .offsets = Ids{0, 1, 2, 3}, .weights = {2, 3, 4}});
  EXPECT_EQ(tables.forward(batches[0].view()), output);
  expect_same_batch(batches[1], variable);
  EmbeddingTables other({{.rows = 1, .dim = 1}});
  EXPECT_THAT(error_of([&] { other.add_observer(recorder); }), HasSubstr("serves one operator"));
}

TEST(Recording, NoticesEveryDamagedByteAndKeepsWhatPrecedesACut) {
  const TempDir folder;
  {
    EmbeddingTables tables = three_features();
    tables.add_observer(std::make_shared<Recorder>(folder / "a.rec"));
    for (const int seed : {1, 2}) tables.forward(random_batch(seed, 1).view());
  }
  const std::string whole = contents(folder / "a.rec");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    EXPECT_THAT(error_of([&] { read_recording(folder.write("b.rec", damaged)); }), HasSubstr("b.rec")) << at;
  }
  const CapturedLog log;
  EXPECT_EQ(read_recording(folder.write("b.rec", whole.substr(0, whole.size() - 1))).size(), 1);
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("ends inside batch 2")));
  EXPECT_THAT(error_of([&] { read_recording(folder.write("b.rec", "holdall-recording 2\n")); }),
              HasSubstr("upgrade"));
}

}  // namespace
}  // namespace holdall::test
