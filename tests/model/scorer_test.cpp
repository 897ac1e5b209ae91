#include "holdall/model/objective/scorer.h"

#include <cmath>

#include "holdall/base/random.h"
#include "holdall/model/network/dense_adam.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Scorer, AucCountsEveryPairWithTiesAndWeights) {
  detail::RandomStream random(6);
  struct Row {
    float prediction, label, weight;
  };
  std::vector<Row> rows(300);
  detail::ClassificationScorer scorer;
  for (Row& row : rows) {
    row.prediction = static_cast<float>(1 + random.below(19)) / 20;
    row.label = random.uniform() < row.prediction ? 1 : 0;
    row.weight = static_cast<float>(random.below(4));
    scorer.add(row.prediction, row.label, row.weight);
  }
  double won = 0;
  double pairs = 0;
  for (const Row& a : rows) {
    for (const Row& b : rows) {
      const double weight = a.label * (1 - b.label) * a.weight * b.weight;
      pairs += weight;
      won += a.prediction > b.prediction ? weight : a.prediction == b.prediction ? weight / 2 : 0;
    }
  }
  EXPECT_NEAR(scorer.finish().auc, won / pairs, 1e-12);
}

TEST(Scorer, BinsKeepTheAucOfManyRows) {
  detail::RandomStream random(7);
  detail::ClassificationScorer few;
  detail::ClassificationScorer many;
  // Copies of each row leave the AUC as it is.
  for (std::int64_t row = 0; row < detail::ClassificationScorer::kMostExactRows / 10; ++row) {
    const auto prediction = static_cast<float>(0.001 + 0.1 * random.uniform());
    const float label = random.uniform() < prediction ? 1 : 0;
    const auto weight = static_cast<float>(random.below(4));
    few.add(prediction, label, weight);
    for (int copy = 0; copy < 11; ++copy) many.add(prediction, label, weight);
  }
  EXPECT_NEAR(many.finish().auc, few.finish().auc, 1e-6);
}

TEST(Scorer, OneClassHasALossButNoAuc) {
  detail::ClassificationScorer scorer;
  scorer.add(0.25F, 1, 1);
  const Metrics metrics = scorer.finish();
  EXPECT_TRUE(std::isnan(metrics.auc));
  EXPECT_NEAR(metrics.logloss, std::log(4), 1e-12);
}

TEST(DenseAdam, FollowsTheFormula) {
  std::vector<float> parameters = {1};
  std::vector<detail::Scratch<float>> parts(2);
  detail::DenseAdam adam(1);
  double expected = 1;
  double first = 0;
  double second = 0;
  for (int step = 1; step <= 5; ++step) {
    *parts[0].resize(1) = static_cast<float>(step);
    *parts[1].resize(1) = -2.5F;
    adam.step(parameters, {parts}, {.learning_rate = 0.125F, .weight_decay = 0.5F});
    first = 0.9 * first + 0.1 * (step - 2.5);
    second = 0.999 * second + 0.001 * (step - 2.5) * (step - 2.5);
    expected -= 0.125 * (0.5 * expected +
                         first / (1 - std::pow(0.9, step)) / std::sqrt(second / (1 - std::pow(0.999, step))));
    EXPECT_NEAR(parameters[0], expected, 1e-5);
  }
}

}  // namespace
}  // namespace holdall::test
