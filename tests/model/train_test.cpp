#include "holdall/model/train.h"

#include <fmt/core.h>

#include <cmath>

#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

// The score adds an effect of the user, one of the price, and one of the tags.
std::string rows_of(int rows, std::uint64_t seed, Task task) {
  detail::RandomStream random(seed);
  std::string text = "label,user,price,tags\n";
  for (int row = 0; row < rows; ++row) {
    const std::uint64_t user = random.below(40);
    const double price = random.uniform();
    const bool sale = random.below(2) == 0;
    const double score = static_cast<double>(user % 3) * 2 - 2 + (0.5 - price) * 4 + (sale ? 1 : -1);
    const double label = task == Task::regression                        ? 1000 + 100 * score
                         : random.uniform() * (1 + std::exp(-score)) < 1 ? 1
                                                                         : 0;
    text += fmt::format("{},u{},{:.3f},{}\n", label, user, price, sale ? "new|sale" : "new");
  }
  return text;
}

class Training : public ::testing::Test {
 protected:
  void SetUp() override {
    set_log_handler([this](LogLevel, std::string_view message) { log_ += std::string(message) + '\n'; });
  }
  void TearDown() override { set_log_handler({}); }

  TrainFiles files(Task task = Task::classification) const {
    return {{dir_.write("train.csv", rows_of(3000, 1, task))},
            {dir_.write("valid.csv", rows_of(1000, 2, task))},
            {dir_.write("test.csv", rows_of(1000, 3, task))}};
  }

  static Settings small(ModelKind kind = ModelKind::deepfm) {
    Settings settings{.model = {.kind = kind}, .train = {.epochs = 6}};
    if (kind != ModelKind::linear && kind != ModelKind::fm) settings.model.hidden = {16};
    return settings;
  }

  TempDir dir_;
  std::string log_;
};

TEST_F(Training, EveryModelLearnsClicksAndRatings) {
  for (const ModelKind kind :
       {ModelKind::linear, ModelKind::fm, ModelKind::deepfm, ModelKind::dlrm, ModelKind::dcnv2}) {
    // The true scores have an AUC of about 0.89, and the ratings deviate from their mean by about 225.
    EXPECT_GT(train(files(), small(kind)).report().test.value_or(Metrics{}).auc, 0.86) << name_of(kind);
    EXPECT_LT(train(files(Task::regression), small(kind)).report().test.value_or(Metrics{}).rmse, 30)
        << name_of(kind);
  }
  EXPECT_THAT(log_, Not(HasSubstr("no effect")));
}

TEST_F(Training, ThePriorLeavesAPureInteractionAlone) {
  detail::RandomStream random(1);
  std::string text = "label,user,item\n";
  for (int row = 0; row < 5000; ++row) {
    const std::uint64_t user = random.below(80);
    const std::uint64_t item = random.below(80);
    text += fmt::format("{},u{},i{}\n", (user + item) % 2, user, item);
  }
  EXPECT_GT(train({{dir_.write("parity.csv", text)}}, small()).report().valid.value_or(Metrics{}).auc, 0.99);
  EXPECT_THAT(log_, HasSubstr("a random share"));
}

TEST_F(Training, AWideFileBeatsAConstant) {
  detail::RandomStream random(1);
  std::string text;
  for (int row = 0; row < 2000; ++row) {
    const bool click = random.below(2) == 0;
    text += click ? '1' : '0';
    for (int column = 0; column < 200; ++column)
      text += fmt::format(",{:.2f}", random.uniform() + (click && column < 5 ? 0.4 : 0));
    text += '\n';
  }
  Settings settings = small();
  settings.train.epochs = 3;
  const TrainFiles wide{{dir_.write("wide.csv", text)}};
  EXPECT_LT(train(wide, settings).report().valid.value_or(Metrics{}).logloss, 0.6);
  EXPECT_THAT(log_, Not(HasSubstr("worse than always predicting the mean")));
  settings.sparse.learning_rate = 10;
  train(wide, settings);
  EXPECT_THAT(log_, HasSubstr("worse than always predicting the mean"));
}

TEST_F(Training, ASavedModelReadsFilesAsItsTrainingDid) {
  std::string text = "label:user\n";
  for (int row = 0; row < 500; ++row) text += "1:\"a\"\n0:a\n";
  Settings settings = small();
  settings.read = {.delimiter = ":", .quotes = false};
  train({{dir_.write("odd.txt", text)}}, settings).save(dir_ / "run");
  EXPECT_EQ(Model::load(dir_ / "run").evaluate({dir_ / "odd.txt"}).auc, 1);
}

TEST_F(Training, StopsEarlyAndKeepsTheBestEpoch) {
  Settings settings = small();
  settings.train.epochs = 100;
  settings.train.patience = 6;
  const Model model = train(files(), settings);
  const TrainReport& report = model.report();
  EXPECT_LT(report.best_epoch, std::ssize(report.epochs));
  EXPECT_LT(report.epochs.size(), 50U);
  const double loss = model.evaluate(files().valid).logloss;
  EXPECT_NEAR(loss, report.valid.value_or(Metrics{}).logloss, 1e-7);
  for (const EpochReport& epoch : report.epochs)
    EXPECT_LE(loss, epoch.valid.value_or(Metrics{}).logloss + 1e-7);
}

TEST_F(Training, ThreadsChangeNothingAndTheSeedDoes) {
  const auto predictions = [&](int thread_count, std::int64_t seed) {
    const ScopedThreads threads(thread_count);
    Settings settings = small();
    settings.train = {.epochs = 2, .batch_size = 700, .seed = seed};
    settings.model.precision = Precision::bf16;
    return train(files(), settings).predict(files().test);
  };
  EXPECT_TRUE(predictions(1, 0) == predictions(3, 0));
  EXPECT_FALSE(predictions(1, 0) == predictions(1, 1));
}

TEST_F(Training, RowsCountByTheirWeight) {
  std::string text = "label,user,w\n";
  for (int row = 0; row < 1000; ++row) text += "1,a,3\n0,a,1\n1,b,1\n0,b,3\n";
  Settings settings = small(ModelKind::linear);
  settings.data.weight = "w";
  const Model model = train({{dir_.write("weighted.csv", text)}}, settings);
  EXPECT_THAT(model.predict({dir_.write("new.csv", "user\na\nb\nunseen\n")}),
              ::testing::Pointwise(::testing::FloatNear(0.04F), std::vector{0.75F, 0.25F, 0.5F}));
  EXPECT_EQ(model.evaluate({dir_.write("plain.csv", "label,user\n1,a\n0,b\n")}).auc, 1);
  EXPECT_THAT(log_, HasSubstr("each of its rows has weight 1"));
}

TEST_F(Training, ADivergingRunStops) {
  Settings settings = small();
  settings.sparse = {.optimizer = OptimizerKind::sgd, .learning_rate = 1e20F};
  EXPECT_THAT(error_of<Error>([&] { train(files(), settings); }),
              AllOf(HasSubstr("NaN or infinite in step"), HasSubstr("in epoch 1")));
  // No loss is computed after the only step.
  settings.model.precision = Precision::fp16;
  settings.data.holdout = 0;
  settings.train = {.epochs = 1, .batch_size = 5000};
  EXPECT_THAT(error_of<Error>([&] { train({files().train}, settings); }),
              HasSubstr("a weight became NaN or infinite"));
}

TEST_F(Training, SettingsWithoutEffectAreReported) {
  Settings settings = small(ModelKind::fm);
  settings.model.hidden = {3};
  train(files(), settings);
  EXPECT_THAT(log_, HasSubstr("model.hidden has no effect"));
  settings.sparse.beta1 = 0.5F;
  EXPECT_THAT(error_of([&] { train(files(), settings); }), HasSubstr("sparse.beta1 is set"));
}

TEST_F(Training, ASavedModelPredictsTheSame) {
  Settings settings = small(ModelKind::dcnv2);
  settings.model.precision = Precision::fp16;
  settings.columns = {{.name = "user", .width = 5, .table = "words"}, {.name = "tags", .table = "words"}};
  const Model model = train(files(Task::regression), settings);
  model.save(dir_ / "run");
  model.save(dir_ / "run");
  const Model loaded = Model::load(dir_ / "run");
  const Paths test = files(Task::regression).test;
  EXPECT_TRUE(loaded.predict(test) == model.predict(test));
  EXPECT_EQ(loaded.report().best_epoch, model.report().best_epoch);
  EXPECT_EQ(loaded.tables().size(), 2U);
}

TEST_F(Training, SavingNeverDestroysOtherFiles) {
  const Model model = train(files(), small(ModelKind::linear));
  const std::string rows = contents(dir_ / "train.csv");
  model.save(dir_.path());
  EXPECT_EQ(contents(dir_ / "train.csv"), rows);
  EXPECT_THAT(error_of([&] { model.save(dir_ / "train.csv"); }), HasSubstr("is a file"));
  model.save(dir_ / "run");
  dir_.write("run/config.toml", "mine");
  model.save(dir_ / "run");
  EXPECT_EQ(contents(dir_ / "run/config.toml"), "mine");
  EXPECT_EQ(Model::load(dir_ / "run").predict({dir_ / "train.csv"}), model.predict({dir_ / "train.csv"}));
}

TEST_F(Training, ADamagedOrNewerModelIsRefused) {
  train(files(), small(ModelKind::linear)).save(dir_ / "run");
  const auto error_with = [&](const std::string& name, const std::string& text) {
    const std::string good = contents(dir_ / "run" / name);
    dir_.write("run/" + name, text);
    std::string message = error_of([&] { Model::load(dir_ / "run"); });
    dir_.write("run/" + name, good);
    return message;
  };
  for (const char* name :
       {"model.json", "config.toml", "metrics.json", "weights.safetensors", "vocabularies.safetensors"}) {
    std::string text = contents(dir_ / "run" / name);
    EXPECT_THAT(error_with(name, text.substr(0, text.size() / 2)), HasSubstr(name));
    text[text.size() / 2] ^= 1;
    EXPECT_THAT(error_with(name, text), HasSubstr(name));
  }
  EXPECT_THAT(error_with("model.json", R"({"format": "holdall-model", "version": 99})"),
              HasSubstr("upgrade Holdall"));
}

}  // namespace
}  // namespace holdall::test
