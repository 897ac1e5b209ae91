#include "holdall/data/training/prepare.h"

#include <fmt/core.h>

#include <numeric>

#include "holdall/data/id_log.h"
#include "holdall/data/vocabulary/id_file.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

// Each row's label is its number, and its time runs backwards.
std::string numbered_rows(int rows, const char* ending = "\n") {
  std::string text = "label,user,when\n";
  for (int row = 0; row < rows; ++row) text += fmt::format("{},u{},{}{}", row, row / 4, rows - row, ending);
  return text;
}

detail::TrainingData prepare(std::string_view text, const DataOptions& data = {}, bool hold_back = false) {
  const TempDir dir;
  return detail::prepare_training({dir.write("in.csv", text)}, {{}, data, {}, 0, hold_back, {}});
}

std::vector<int> order_of(detail::ExampleStream stream, std::size_t batch_size = 100) {
  std::vector<int> labels;
  for (auto batch = stream.next(batch_size); !batch.empty(); batch = stream.next(batch_size)) {
    for (const std::uint32_t* example : batch)
      labels.push_back(static_cast<int>(std::bit_cast<float>(example[1])));
  }
  return labels;
}

TEST(Prepare, TheShuffleDependsOnItsKeyAlone) {
  constexpr int kRows = 60000;
  const auto shuffled = [](int thread_count, const char* ending, std::uint64_t key, std::size_t batch_size) {
    const ScopedThreads threads(thread_count);
    const detail::TrainingData data = prepare(numbered_rows(kRows, ending));
    return order_of(detail::ExampleStream(data.train, key, 8000), batch_size);
  };
  std::vector<int> order = shuffled(1, "\n", 1, 100);
  EXPECT_TRUE(order == shuffled(3, "   \r\n", 1, 9999));
  EXPECT_TRUE(order == shuffled(2, "\n", 1, 25000));
  EXPECT_FALSE(order == shuffled(1, "\n", 2, 100));
  // A batch from a sorted file is a fair sample of it.
  EXPECT_NEAR(std::accumulate(order.begin(), order.begin() + 500, 0.0) / 500, kRows / 2.0, kRows / 6.0);
  EXPECT_LT(std::abs(std::ranges::is_sorted_until(order) - order.begin()), 10);
  std::ranges::sort(order);
  std::vector<int> every(kRows);
  std::iota(every.begin(), every.end(), 0);
  EXPECT_TRUE(order == every);
}

TEST(Prepare, HoldsBackTheLatestRowsAndDoesNotCountThem) {
  const detail::TrainingData data = prepare(numbered_rows(1000), {.time = "when"}, true);
  std::vector<int> latest(100);
  std::iota(latest.begin(), latest.end(), 0);
  EXPECT_EQ(order_of(detail::ExampleStream(data.held_back)), latest);
  EXPECT_EQ(data.encoder.tables.at(0).rows(), 1 + 900 / 4);
  EXPECT_NEAR(data.labels.mean, 549.5, 1e-9);
}

TEST(Prepare, HoldsBackARandomShare) {
  const detail::TrainingData data = prepare(numbered_rows(10000), {.holdout = 0.25}, true);
  const std::vector<int> held = order_of(detail::ExampleStream(data.held_back));
  EXPECT_NEAR(static_cast<double>(held.size()), 2500, 200);
  EXPECT_NEAR(held[held.size() / 2], 5000, 400);
  EXPECT_EQ(data.train.size() + data.held_back.size(), 10000);
}

TEST(Prepare, TheLabelsDecideTheTask) {
  const Label label = prepare("label,a\n2,x\n1,y\n").encoder.schema.label;
  EXPECT_EQ(label.task, Task::classification);
  EXPECT_EQ(label.positive, 2);
  EXPECT_EQ(prepare("label,a\n2,x\n1,y\n3,z\n").encoder.schema.label.task, Task::regression);
  EXPECT_THAT(error_of([] { prepare("label,a\n1,x\n1,y\n"); }), HasSubstr("nothing to learn"));
  EXPECT_THAT(error_of([] { prepare("label,a\n" + repeated("0,x\n1,y\n", 100) + "7,z\n"); }),
              HasSubstr("in.csv:202: the label is \"7\", though nearly all are 0 or 1"));
}

TEST(Prepare, DoubtfulLabelsAreRefused) {
  EXPECT_THAT(error_of([] { prepare("label,a\n1,x\n0,y\n-1,z\n"); }), HasSubstr("-1, 0 and 1"));
  EXPECT_THAT(error_of([] { prepare("label,a\n1700000001,x\n1700000002,y\n1700000003,z\n"); }),
              HasSubstr("subtract a constant"));
}

TEST(Prepare, LargeLibfmValuesAreScaled) {
  const detail::TrainingData data = prepare("1 7:0.5 8:-4000\n0 7:0.25 8:1000\n");
  detail::ExampleStream stream(data.train);
  detail::ExampleBatch batch;
  batch.assemble(stream.next(5), data.encoder.features);
  EXPECT_THAT(batch.id_weights, ElementsAre(0.5, 0.25, -1, 0.25));
}

TEST(Prepare, BatchesAreFeatureMajor) {
  const detail::TrainingData data = prepare("label,tags,x,user\n1,a|a|a|b,0.5,u\n0,,,u\n", {.min_count = 1});
  detail::ExampleStream stream(data.train);
  detail::ExampleBatch batch;
  batch.assemble(stream.next(5), data.encoder.features);
  EXPECT_THAT(batch.labels, ElementsAre(1, 0));
  EXPECT_THAT(batch.indices, ElementsAre(1, 1, 1, 2, 1, 0, 1, 1));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 4, 4, 5, 6, 7, 8));
  EXPECT_THAT(batch.id_weights, ElementsAre(0.5, 0.5, 0.5, 0.5, 1, 1, 1, 1));
}

TEST(IdTexts, AreKeptByRowAndASharedHashDrawsAWarning) {
  const ReadOptions read;
  const DataOptions data;
  const ProgressHandler progress;
  const detail::PrepareOptions options{read, data, {}, 0, false, progress};
  detail::Encoder encoder({.columns = {{"user", ColumnKind::category, "users"}}});
  encoder.tables.front().vocabulary = detail::Vocabulary({7, 8, 9});
  std::array<detail::RawBlock, 1> blocks;
  std::string& records = blocks.front().id_records.emplace_back();
  for (const auto& [key, text] : {std::pair(9, "c"), {5, "rare"}, {7, "a"}, {9, "c"}, {7, "twin"}})
    detail::add_id_record(records, key, text);
  detail::IdCollector collector(encoder.schema, options);
  collector.add(blocks);
  const CapturedLog log;
  std::vector<std::string> texts;
  if (const auto file = collector.finish(encoder))
    detail::read_id_texts(*file, "users", [&](std::string_view text) { texts.emplace_back(text); });
  EXPECT_THAT(texts, ElementsAre("a", "", "c"));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr(R"("a" and "twin" have the same 64-bit hash)")));
}

}  // namespace
}  // namespace holdall::test
