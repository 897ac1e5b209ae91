// A recommender's loss against its formula in double precision, and its gradient against its slopes.
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "holdall/base/random.h"
#include "holdall/model/recommender.h"
#include "holdall/model/train.h"
#include "holdall/model/training/negative_sampler.h"
#include "holdall/model/training/sampled_softmax.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

constexpr std::size_t kItems = 30;
constexpr std::size_t kUsers = 7;
constexpr std::size_t kWidth = 20;
constexpr float kTemperature = 0.5F;

// The last item of each user is seen, and no positive.
detail::Histories random_histories() {
  detail::Histories histories;
  detail::RandomStream random(1);
  std::vector<std::uint32_t> items(kItems);
  std::iota(items.begin(), items.end(), 0);
  for (std::size_t user = 0; user < kUsers; ++user) {
    random.shuffle(std::span(items));
    for (std::size_t place = 0; place < user + 3; ++place) {
      histories.items.push_back(items[place]);
      histories.is_positive.push_back(place < user + 2 ? 1 : 0);
    }
    histories.offsets.push_back(std::ssize(histories.items));
  }
  return histories;
}

struct RankingTrial {
  explicit RankingTrial(ModelOptions its_options) : options(std::move(its_options)) {
    detail::NegativeSampler(histories.popularity(kItems), 12).draw(5, batch.items, batch.log_weights);
    detail::RankingExamples examples(histories, kItems, options, true);
    examples.assemble(examples.windows(), 9, batch);
    detail::RandomStream random(2);
    vectors.resize((batch.items.size() + batch.users.size()) * kWidth);
    for (float& value : vectors) value = random.symmetric(0.4F);
    tower.initialise(parameters, 3);
    for (float& value : parameters) value += random.symmetric(0.1F);
  }

  double loss() {
    return softmax.differentiate(batch, {vectors.data(), vectors.size() / kWidth, kWidth, kWidth},
                                 parameters);
  }

  // Along random directions within these values, which the gradient belongs to.
  void expect_slopes(std::span<float> values, std::span<const float> gradient, const std::string& name) {
    constexpr float kStep = 1e-3F;
    const std::vector<float> before(values.begin(), values.end());
    const double length =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    EXPECT_GT(length, 0.01) << name;
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      double slope = 0;
      double expected = 0;
      for (const float step : {kStep, -kStep}) {
        detail::RandomStream random(seed);
        for (std::size_t at = 0; at < values.size(); ++at) {
          const float direction = random.symmetric(1);
          values[at] = before[at] + step * direction;
          expected += gradient[at] * direction / 2;
        }
        slope += loss() / step / 2;
      }
      EXPECT_NEAR(slope, expected, 0.01 * length + 0.003) << name;
    }
    std::ranges::copy(before, values.begin());
  }

  ModelOptions options;
  detail::Histories histories = random_histories();
  detail::RankingBatch batch;
  detail::UserTower tower{options};
  detail::SampledSoftmax softmax{tower, kTemperature};
  std::vector<float> vectors;
  std::vector<float> parameters = std::vector<float>(tower.layout().parameters);
};

TEST(SampledSoftmax, LossFollowsItsFormulaAndLeavesOutWhatAUserHasSeen) {
  RankingTrial trial({.kind = ModelKind::two_tower, .dim = kWidth, .dropout = 0.4F});
  const detail::RankingBatch& batch = trial.batch;
  const auto unit_sum = [&](std::span<const detail::RowBags::Use> uses) {
    std::vector<double> sum(kWidth);
    for (const auto& use : uses)
      std::transform(sum.begin(), sum.end(), &trial.vectors[use.row * kWidth], sum.begin(), std::plus());
    const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.05 * 0.05));
    for (double& value : sum) value /= length;
    return sum;
  };
  double expected = 0;
  std::size_t hits = 0;
  ASSERT_EQ(batch.queries(), kUsers);
  for (std::size_t query = 0; query < kUsers; ++query) {
    const std::vector<double> user = unit_sum(batch.inputs[query]);
    const auto power = [&](std::uint32_t row) {
      const std::vector<double> item = unit_sum(std::array{detail::RowBags::Use{row}});
      return std::exp(std::inner_product(user.begin(), user.end(), item.begin(), 0.0) / kTemperature);
    };
    double rivals = 0;
    for (std::uint32_t row = 0; row < batch.log_weights.size(); ++row) {
      const bool is_hit =
          std::ranges::count(trial.histories.seen_by(batch.users[query]), batch.items[row]) != 0;
      hits += is_hit ? 1 : 0;
      rivals += is_hit ? 0 : power(row) * std::exp(batch.log_weights[row]);
    }
    for (const auto& target : batch.targets[query])
      expected -= target.factor * std::log(power(target.row) / (power(target.row) + rivals));
    // With the user's own vector, that is each positive once.
    EXPECT_EQ(batch.inputs[query].size() + batch.targets[query].size(), batch.users[query] + 3);
  }
  EXPECT_GT(hits, 5);
  EXPECT_NEAR(trial.loss(), expected, 1e-5 * expected);
}

TEST(SampledSoftmax, GradientsAreTheSlopesOfTheLoss) {
  for (const ModelOptions& options :
       {ModelOptions{.kind = ModelKind::two_tower, .dim = kWidth},
        {.kind = ModelKind::sasrec, .dim = kWidth, .dropout = 0},
        {.kind = ModelKind::sasrec, .dim = kWidth, .blocks = 2, .heads = 2, .max_history = 4}}) {
    RankingTrial trial(options);
    trial.loss();
    const std::vector<float> d_vectors(trial.softmax.d_vectors().data,
                                       trial.softmax.d_vectors()[trial.vectors.size() / kWidth]);
    std::vector<float> d_parameters(trial.parameters.size());
    for (const auto& part : trial.softmax.tile_gradients())
      std::ranges::transform(d_parameters, part.span(), d_parameters.begin(), std::plus());
    const std::size_t of_items = trial.batch.items.size() * kWidth;
    trial.expect_slopes(std::span(trial.vectors).first(of_items), std::span(d_vectors).first(of_items),
                        "items");
    trial.expect_slopes(std::span(trial.vectors).subspan(of_items), std::span(d_vectors).subspan(of_items),
                        "users");
    for (const detail::ParameterBlock& block : trial.tower.layout().blocks) {
      const std::size_t size = block.rows * block.columns;
      trial.expect_slopes(std::span(trial.parameters).subspan(block.offset, size),
                          std::span(d_parameters).subspan(block.offset, size), block.name);
    }
  }
}

TEST(NegativeSampler, EachItemCountsOnceOnAverage) {
  constexpr int kDraws = 20'000;
  const std::vector<std::int64_t> counts = {900, 100, 30, 5, 1, 1, 0, 0};
  const detail::NegativeSampler sampler(counts, 4);
  std::vector<double> means(counts.size());
  std::vector<std::uint32_t> items;
  std::vector<float> log_weights;
  for (int key = 0; key < kDraws; ++key) {
    sampler.draw(key, items, log_weights);
    for (std::size_t at = 0; at < items.size(); ++at) means[items[at]] += std::exp(log_weights[at]) / kDraws;
  }
  EXPECT_THAT(means, ::testing::Each(::testing::DoubleNear(1, 0.1)));
}

TEST(Recommender, ListsTheItemsThatGoWithAUsersOwn) {
  const TempDir dir;
  std::string log = "who,what\n";
  for (int user = 0; user < 120; ++user) {
    for (int item = 0; item < 6; ++item) {
      if (item != user / 4 % 6) log += fmt::format("u{},{}{}\n", user, "abcd"[user % 4], item);
    }
  }
  const TrainFiles files{{dir.write("log.csv", log)}};
  Settings settings = recommender_settings("who", "what");
  settings.model.dim = 8;
  settings.data.holdout = 0;
  settings.train.epochs = 5;
  const Model model = train(files, settings);
  const Recommender recommender(model);
  EXPECT_THAT(recommender.recommend({.users = {"u5"}, .k = 1}).at(0).items, ::testing::ElementsAre("b1"));
  EXPECT_THAT(recommender.recommend({.history = {"c0", "c1", "c2", "c3"}, .k = 2}).at(0).items,
              ::testing::UnorderedElementsAre("c4", "c5"));
  EXPECT_THAT(recommender.similar(std::array<std::string, 1>{"d0"}, 5).at(0).items,
              ::testing::Each(::testing::StartsWith("d")));
  EXPECT_EQ(model.evaluate({dir.write("next.csv", "who,what\nu5,b1\n")})
                .ranking.value_or(RankingMetrics())
                .lists.ndcg,
            1);
  EXPECT_THROW(train(files, {.data = {.user = "who", .item = "what"}}), ValueError);
}

}  // namespace
}  // namespace holdall::test
