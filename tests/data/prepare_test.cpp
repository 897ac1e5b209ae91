#include "holdall/data/training/prepare.h"

#include <numeric>

#include "holdall/base/random.h"
#include "holdall/data/values/ids.h"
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

detail::TrainingData prepare(std::string_view text, const DataOptions& data = {.holdout = 0}) {
  const TempDir dir;
  return detail::prepare_training({{{dir.write("in.csv", text)}}}, {{}, data, {}, 0, {}});
}

std::string notes_of(const detail::TrainingData& data) {
  std::string text;
  for (const auto& [level, note] : data.notes) text += note + '\n';
  return text;
}

std::vector<int> order_of(detail::ExampleStream stream, std::size_t batch_size = 100) {
  std::vector<int> labels;
  for (auto batch = stream.next(batch_size); !batch.empty(); batch = stream.next(batch_size)) {
    for (const detail::Example example : batch) labels.push_back(static_cast<int>(example.label()));
  }
  return labels;
}

detail::ExampleBatch whole(const detail::ExampleStore& store, const detail::Encoder& encoder) {
  detail::ExampleStream stream(store);
  detail::ExampleBatch batch;
  batch.assemble(stream.next(store.size()), encoder.features);
  return batch;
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

TEST(Prepare, TheExamplesAreTheSameInMemoryAndOnDisk) {
  const auto words_with = [](std::int64_t memory_bytes) {
    const detail::TrainingData data = prepare(numbered_rows(60000), {.memory_bytes = memory_bytes});
    detail::ExampleWords words;
    for (const detail::ExampleStore* store : {&data.train, &data.held_out.valid}) {
      detail::ExampleStream stream(*store, 1, 8000);
      for (auto batch = stream.next(777); !batch.empty(); batch = stream.next(777)) {
        for (const detail::Example example : batch)
          std::ranges::copy(example.words(), std::back_inserter(words));
      }
    }
    return words;
  };
  const detail::ExampleWords on_disk = words_with(0);
  EXPECT_EQ(on_disk.size(), 4 * 60000);
  for (const std::int64_t bytes : {1000, 1'000'003, 100'000'000})
    EXPECT_TRUE(words_with(bytes) == on_disk) << bytes;
  EXPECT_THAT([&] { words_with(INT64_MAX); },
              testing::ThrowsMessage<ValueError>(testing::HasSubstr("data.memory_bytes is")));
}

TEST(Prepare, TheShuffleIsBoundedInBytes) {
  const auto window = [](int items) {
    const std::string tags = repeated("a|", items);
    const detail::TrainingData data =
        prepare("label,tags\n" + repeated("1," + tags + "\n0," + tags + '\n', 50));
    return detail::ExampleStream(data.train).bounded_in_bytes(100'000);
  };
  EXPECT_EQ(window(10), 100'000);
  // An item takes 8 bytes, and a row may take 256.
  EXPECT_NEAR(static_cast<double>(window(3200)), 1000, 10);
}

TEST(Prepare, HoldsBackTheLatestRowsAndDoesNotCountThem) {
  const detail::TrainingData data = prepare(numbered_rows(1000), {.time = "when"});
  std::vector<int> latest(100);
  std::iota(latest.begin(), latest.end(), 0);
  EXPECT_EQ(order_of(detail::ExampleStream(data.held_out.valid)), latest);
  EXPECT_EQ(data.encoder.tables.at(0).rows(), 1 + 900 / 4);
  EXPECT_NEAR(data.labels.front().mean, 549.5, 1e-9);
}

TEST(Prepare, HoldsBackARandomShare) {
  const detail::TrainingData data = prepare(numbered_rows(10000), {.holdout = 0.25});
  const std::vector<int> held = order_of(detail::ExampleStream(data.held_out.valid));
  EXPECT_NEAR(static_cast<double>(held.size()), 2500, 200);
  EXPECT_NEAR(held[held.size() / 2], 5000, 400);
  EXPECT_EQ(data.train.size() + data.held_out.valid.size(), 10000);
}

TEST(Prepare, RowsThatAreCountsAreSplitAsTheirEventsWouldBe) {
  std::string text = "label,ad,n\n";
  for (int ad = 0; ad < 200; ++ad) text += fmt::format("1,a{0},{1}\n0,a{0},1000\n", ad, 100 + ad);
  const detail::TrainingData data = prepare(text, {.weight = "n"});
  EXPECT_EQ(data.encoder.schema.weight_use, WeightUse::count);
  const std::vector<float> trained = whole(data.train, data.encoder).weights;
  const std::vector<float> held = whole(data.held_out.valid, data.encoder).weights;
  ASSERT_EQ(held.size(), 400);
  for (std::size_t row = 1; row < held.size(); row += 2) {
    EXPECT_EQ(trained[row] + held[row], 1000);
    EXPECT_NEAR(held[row], 100, 45);
  }
}

TEST(Prepare, RowsOfWeightZeroCountForNothing) {
  std::string text = "label,user,price,w\n";
  std::string padded = text;
  for (int row = 0; row < 500; ++row) {
    const std::string line = fmt::format("{},u{},{}.5,1.5\n", row % 2, row % 7, row);
    text += line;
    padded += line + "1,ghost,a word,0\n";
  }
  const detail::TrainingData plain = prepare(text, {.weight = "w"});
  const detail::TrainingData data = prepare(padded, {.weight = "w"});
  EXPECT_EQ(data.encoder.tables.front().vocabulary.row(detail::key_of("ghost")), 0);
  EXPECT_EQ(whole(data.train, data.encoder).quantiles, whole(plain.train, plain.encoder).quantiles);
  EXPECT_EQ(whole(data.held_out.valid, data.encoder).indices,
            whole(plain.held_out.valid, plain.encoder).indices);
}

TEST(Prepare, AColumnThatGivesARareLabelAwayIsNamed) {
  detail::RandomStream random(1);
  std::string text = "label,user,refund\n";
  for (int row = 0; row < 200'000; ++row)
    text +=
        fmt::format("{},u{},{}\n", row % 1000 == 0 ? 1 : 0, random.below(5000), row % 1000 == 0 ? "a" : "b");
  EXPECT_THAT(notes_of(prepare(text)), AllOf(HasSubstr("\"refund\""), Not(HasSubstr("\"user\""))));
}

TEST(Prepare, TellsOfTheIdsThatGetNoRow) {
  const std::string text = "label,user\n" + repeated("1,a\n0,b\n1,c\n", 3) + "0,d\n1,e\n";
  EXPECT_THAT(
      notes_of(prepare(text, {.holdout = 0, .max_vocabulary = 2})),
      AllOf(HasSubstr("3 of 5 ids get no row"), HasSubstr("2 are rare"), HasSubstr("1 find no room")));
}

TEST(Prepare, AHeldOutFileAmongTheTrainingFilesIsNotTrainedOn) {
  const TempDir dir;
  dir.write("a.csv", "label,x\n1,a\n0,b\n");
  const detail::Inputs valid = {{dir.write("b.csv", "label,x\n1,a\n0,b\n1,b\n")}};
  const detail::Inputs test = {{dir.path() / "." / dir.write("c.csv", "label,x\n1,a\n").filename()}};
  const detail::TrainingData data =
      detail::prepare_training({{{dir.path()}}, valid, test}, {{}, {}, {}, 0, {}});
  EXPECT_THAT((std::array{data.train.size(), data.held_out.valid.size(), data.held_out.test.size()}),
              ElementsAre(2, 3, 1));
  EXPECT_THAT(notes_of(data), AllOf(HasSubstr("b.csv"), HasSubstr("c.csv")));
}

TEST(Prepare, AFileThatIsGivenTwiceIsTrainedOnOnce) {
  const TempDir dir;
  const detail::Inputs inputs = {{dir.path()}, {dir.write("a.csv", "label,x\n1,a\n0,b\n")}};
  const detail::TrainingData data = detail::prepare_training({inputs}, {{}, {.holdout = 0}, {}, 0, {}});
  EXPECT_EQ(data.train.size(), 2);
  EXPECT_THAT(notes_of(data), HasSubstr("a.csv"));
}

TEST(Prepare, AFileThatChangesWhileItIsReadIsRefused) {
  const ScopedThreads threads(1);
  const TempDir dir;
  const std::filesystem::path path = dir.write("in.csv", "label,x\n" + repeated("1,a\n0,b\n", 1'500'000));
  const ProgressHandler append = [&](const Progress&) { std::ofstream(path, std::ios::app) << "1,c\n"; };
  EXPECT_THAT(error_of([&] { detail::prepare_training({{{path}}}, {{}, {}, {}, 0, append}); }),
              AllOf(HasSubstr("in.csv"), HasSubstr("changed while")));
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

TEST(Prepare, NeitherTheScaleOfLibffmValuesNorAnOutlierMatters) {
  const auto weights = [](double scale, double last) {
    std::string text;
    for (int row = 0; row < 1000; ++row)
      text += fmt::format("{} 0:7:{}\n", row % 2, scale * (row % 2 == 0 ? 2 : 8));
    const detail::TrainingData data = prepare(text + fmt::format("1 0:7:{}\n", last));
    return whole(data.train, data.encoder).id_weights;
  };
  const std::vector<float> plain = weights(1, 4);
  const std::vector<float> other = weights(1000, 1e12);
  EXPECT_NEAR(plain[0], 0.5, 1e-6);
  EXPECT_NEAR(other[0], plain[0], 0.02);
  EXPECT_NEAR(other[1], plain[1], 0.03);
  EXPECT_EQ(other.back(), 4);
}

TEST(Prepare, BatchesAreFeatureMajor) {
  const detail::TrainingData data =
      prepare("label,tags,x,user\n1,a|a|a|b,0.5,u\n0,,,u\n", {.holdout = 0, .min_count = 1});
  const detail::ExampleBatch batch = whole(data.train, data.encoder);
  EXPECT_THAT(batch.labels, ElementsAre(1, 0));
  EXPECT_THAT(batch.indices, ElementsAre(1, 1, 1, 2, 1, 0, 1, 1));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 4, 4, 5, 6, 7, 8));
  EXPECT_THAT(batch.id_weights, ElementsAre(0.5, 0.5, 0.5, 0.5, 1, 1, 1, 1));
}

TEST(ExampleBatch, HoldsWhatItsExamplesWouldOneByOne) {
  detail::RandomStream random(9);
  std::string text = "label,user,tags,price,day,item,words\n";
  const auto some_items = [&] {
    std::string items;
    for (auto left = random.below(4); left > 0; --left) items += fmt::format("t{}|", random.below(40));
    return items;
  };
  for (int row = 0; row < 200; ++row) {
    text += fmt::format("{},u{},{},{},2024-05-1{},i{},{}\n", 1 + random.below(2), random.below(90),
                        some_items(), row % 7 == 0 ? "" : fmt::format("{:.2f}", 50 * random.uniform()),
                        random.below(9), random.below(5), some_items());
  }
  const detail::TrainingData data = prepare(text);
  const std::vector<detail::Feature>& features = data.encoder.features;
  detail::ExampleStream stream(data.train);
  const auto examples = stream.next(77);
  detail::ExampleBatch batch;
  batch.assemble(examples, features);
  const auto bag = [](const detail::ExampleBatch& its, std::size_t index) {
    std::vector<std::pair<int, float>> items;
    for (int id = its.offsets[index]; id < its.offsets[index + 1]; ++id)
      items.emplace_back(its.indices[id], its.id_weights[id]);
    return items;
  };
  for (std::size_t row = 0; row < examples.size(); ++row) {
    detail::ExampleBatch alone;
    alone.assemble(examples.subspan(row, 1), features);
    for (std::size_t feature = 0; feature < features.size(); ++feature)
      ASSERT_EQ(bag(batch, feature * examples.size() + row), bag(alone, feature));
    ASSERT_THAT(alone.quantiles, ElementsAre(batch.quantiles[2 * row], batch.quantiles[2 * row + 1]));
    ASSERT_THAT(alone.labels, ElementsAre(batch.labels[row]));
  }
}

TEST(IdTexts, AreKeptByRowAndASharedHashDrawsAWarning) {
  const std::array<detail::TableCoding, 1> tables = {
      {{.name = "users", .vocabulary = detail::Vocabulary({7, 8, 9})}}};
  detail::IdCollector collector(tables, "");
  collector.add(0, std::to_array<std::uint32_t>({3, 0, 1, 3, 1}),
                std::to_array<std::string_view>({"c", "rare", "a", "c", "twin"}));
  const CapturedLog log;
  std::vector<std::string> texts;
  if (const auto file = collector.finish(detail::Ranks(), nullptr))
    detail::read_id_texts(*file, "users", [&](std::string_view text) { texts.emplace_back(text); });
  EXPECT_THAT(texts, ElementsAre("a", "", "c"));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr(R"("a" and "twin" have the same 64-bit hash)")));
}

}  // namespace
}  // namespace holdall::test
