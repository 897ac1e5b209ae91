// Each network against its formula in double precision, and its gradients against that formula's slopes.
#include "holdall/model/network/network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "holdall/base/random.h"
#include "holdall/model/network/growth.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using Doubles = std::vector<double>;

constexpr float kPairScale = 0.75F;

double dot(const Doubles& a, const Doubles& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void append(Doubles& to, const Doubles& more) { to.insert(to.end(), more.begin(), more.end()); }

struct Formula {
  const detail::ParameterBlock& block(const std::string& name) const {
    return *std::ranges::find(layout.blocks, name, &detail::ParameterBlock::name);
  }

  Doubles linear(const std::string& name, const Doubles& x) const {
    const detail::ParameterBlock& weight = block(name + ".weight");
    Doubles y;
    for (std::size_t j = 0; j < weight.columns; ++j) {
      y.push_back(parameters[block(name + ".bias").offset + j]);
      for (std::size_t i = 0; i < x.size(); ++i)
        y[j] += x[i] * parameters[weight.offset + i * weight.columns + j];
    }
    return y;
  }

  Doubles mlp(const std::string& name, std::size_t layers, Doubles x) const {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      x = linear(name + '.' + std::to_string(layer), x);
      for (double& value : x) value = std::max(value, 0.0);
    }
    return x;
  }

  double deep(const Doubles& x) const {
    if (outputs == 1 || options.hidden.empty())
      return linear("deep.head", mlp("deep", options.hidden.size(), x))[output];
    const Doubles bottom = mlp("deep", options.hidden.size() - 1, x);
    const Doubles experts = mlp("experts", 1, bottom);
    const Doubles gates = linear("gates", bottom);
    Doubles mixed(options.hidden.back());
    double all_gates = 0;
    for (int expert = 0; expert < options.experts; ++expert) {
      const double gate = std::exp(gates[output * options.experts + expert]);
      all_gates += gate;
      for (std::size_t unit = 0; unit < mixed.size(); ++unit)
        mixed[unit] += gate * experts[expert * mixed.size() + unit];
    }
    for (double& value : mixed) value /= all_gates;
    return linear("experts.head", mixed)[output];
  }

  double pairs(const std::vector<Doubles>& fields) const {
    Doubles products(options.dim);
    for (std::size_t i = 0; i < fields.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        for (std::size_t d = 0; d < products.size(); ++d)
          products[d] += kPairScale * fields[i][d] * fields[j][d];
      }
    }
    return std::accumulate(products.begin(), products.end(),
                           outputs == 1 ? 0 : linear("pairs", products)[output]);
  }

  double dlrm(std::vector<Doubles> fields, const Doubles& ranks) const {
    Doubles top;
    if (!ranks.empty()) fields.push_back(top = mlp("bottom", 2, ranks));
    for (std::size_t i = 0; i < fields.size(); ++i) {
      for (std::size_t j = 0; j <= i; ++j) top.push_back(dot(fields[i], fields[j]));
    }
    return deep(top);
  }

  double cross(const Doubles& input) const {
    Doubles x = input;
    for (int layer = 0; layer < options.cross_layers; ++layer) {
      const std::string name = "cross." + std::to_string(layer);
      const Doubles gate = linear(name + ".up", linear(name + ".down", x));
      for (std::size_t i = 0; i < x.size(); ++i) x[i] += input[i] * gate[i];
    }
    return linear("cross.head", x)[output];
  }

  double score(const double* pooled, const Doubles& ranks) const {
    using enum ModelKind;
    const ModelKind kind = options.kind;
    double score = parameters[block("bias").offset + output];
    if (kind != dcnv2 && !ranks.empty()) score += this->linear("numbers", ranks)[output];
    std::vector<Doubles> fields;
    Doubles input;
    for (const int column_width : widths) {
      const int width = kind == linear ? 0 : column_width != 0 ? column_width : options.dim;
      Doubles field(pooled, pooled + width);
      pooled += width;
      if (kind != dcnv2) score += std::exchange(pooled, pooled + outputs)[output];
      if (kind != linear && width != options.dim)
        field = this->linear("projection." + std::to_string(fields.size()), field);
      fields.push_back(field);
      append(input, field);
    }
    append(input, ranks);
    if (kind == fm || kind == deepfm) score += pairs(fields);
    if (kind == deepfm) score += 4 * this->linear("direct", input)[output];
    if (kind == deepfm || kind == dcnv2) score += deep(input);
    if (kind == dlrm) score += this->dlrm(fields, ranks);
    return kind == dcnv2 ? score + cross(input) : score;
  }

  const detail::NetworkLayout& layout;
  ModelOptions options;
  std::vector<int> widths;
  Doubles parameters;
  std::size_t outputs = 1;
  std::size_t output = 0;
};

// One tile of random values, run forward and backward.
struct Trial {
  static constexpr std::size_t kRows = 5;

  Trial(const ModelOptions& options, const std::vector<int>& widths, std::size_t its_numbers,
        std::size_t outputs = 1)
      : network(options, widths, its_numbers, outputs, {kPairScale, options.kind == ModelKind::deepfm}),
        numbers(its_numbers),
        scores(kRows * outputs) {
    for (const int column_width : widths) width += detail::table_dim(options, column_width, outputs);
    parameters = draw(network.layout().parameters);
    gradients.assign(parameters.size(), NAN);
    pooled = draw(kRows * width);
    d_pooled.assign(pooled.size(), NAN);
    ranks = draw(kRows * numbers);
    d_scores = draw(scores.size());
    tile = {.rows = kRows, .parameters = parameters.data(), .gradients = gradients.data()};
  }

  std::vector<float> draw(std::size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random.symmetric(0.6F);
    return values;
  }

  static detail::Matrix view(std::vector<float>& values) {
    return {values.data(), kRows, values.size() / kRows, values.size() / kRows};
  }

  double forward() {
    network.forward(tile, view(pooled), view(ranks), view(scores));
    return std::inner_product(scores.begin(), scores.end(), d_scores.begin(), 0.0);
  }
  void backward() { network.backward(tile, view(pooled), view(ranks), view(d_scores), view(d_pooled)); }

  detail::Network network;
  std::size_t numbers;
  std::size_t width = 0;
  detail::RandomStream random{11};
  std::vector<float> parameters, gradients, pooled, d_pooled, ranks, d_scores;
  std::vector<float> scores;
  detail::Tile tile;
};

void check(const ModelOptions& options, const std::vector<int>& widths, std::size_t numbers,
           std::size_t outputs = 1) {
  Trial trial(options, widths, numbers, outputs);
  trial.forward();
  trial.backward();
  Formula formula{
      trial.network.layout(), options, widths, {trial.parameters.begin(), trial.parameters.end()}, outputs};
  Doubles pooled(trial.pooled.begin(), trial.pooled.end());
  const auto score = [&](std::size_t place) {
    const std::size_t row = place / outputs;
    formula.output = place % outputs;
    const auto ranks = std::span(trial.ranks).subspan(row * numbers, numbers);
    return formula.score(&pooled[row * trial.width], {ranks.begin(), ranks.end()});
  };
  const auto slope = [&](double& value) {
    constexpr double kStep = 1e-6;
    double change = 0;
    for (const double sign : {1, -1}) {
      value += sign * kStep;
      for (std::size_t i = 0; i < trial.scores.size(); ++i) change += sign * trial.d_scores[i] * score(i);
      value -= sign * kStep;
    }
    return change / (2 * kStep);
  };
  for (std::size_t i = 0; i < trial.scores.size(); ++i) ASSERT_NEAR(trial.scores[i], score(i), 1e-4);
  for (std::size_t i = 0; i < pooled.size(); ++i) ASSERT_NEAR(trial.d_pooled[i], slope(pooled[i]), 1e-4) << i;
  for (const detail::ParameterBlock& block : formula.layout.blocks) {
    for (std::size_t i = block.offset; i < block.offset + block.rows * block.columns; ++i) {
      ASSERT_NEAR(trial.gradients[i], slope(formula.parameters[i]), 1e-4) << block.name;
    }
  }
}

using Networks = ::testing::TestWithParam<ModelKind>;
INSTANTIATE_TEST_SUITE_P(All, Networks,
                         ::testing::Values(ModelKind::linear, ModelKind::fm, ModelKind::deepfm,
                                           ModelKind::dlrm, ModelKind::dcnv2),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST_P(Networks, MatchTheirFormula) {
  check({.kind = GetParam(), .dim = 3, .hidden = {7, 5}, .cross_rank = 2}, {0, 5, 0, 1}, 2);
}

TEST_P(Networks, MatchTheirFormulaWithoutNumbersOrHiddenLayers) {
  check({.kind = GetParam(), .dim = 9, .hidden = {}, .cross_layers = 1, .cross_rank = 1}, {0, 0}, 0);
}

TEST_P(Networks, MatchTheirFormulaInEachOfSeveralOutputs) {
  check({.kind = GetParam(), .dim = 3, .hidden = {4}, .cross_rank = 2}, {0, 5, 0}, 2, 3);
  check({.kind = GetParam(), .dim = 2, .hidden = {5, 3}, .cross_rank = 2, .experts = 2}, {0, 0}, 0, 2);
  check({.kind = GetParam(), .dim = 2, .hidden = {}, .cross_rank = 2}, {0, 0}, 1, 2);
}

// A field comes before the two known ones, and a number before the known ones.
TEST_P(Networks, KeepTheirScoresWhenTheyGetMoreFeatures) {
  const ModelOptions options{.kind = GetParam(), .dim = 3, .hidden = {4}, .cross_rank = 2};
  for (const auto& numbers : {std::vector<std::size_t>{}, {1, 2}}) {
    Trial earlier(options, {5, 0}, numbers.size());
    Trial later(options, {0, 5, 0}, numbers.size() + 1);
    later.network.layout().initialise(later.parameters, 1);
    detail::carry_over(earlier.network, earlier.parameters, {{1, 2}, numbers}, later.network,
                       later.parameters);
    std::ranges::fill(later.pooled, 0.0F);
    for (std::size_t row = 0; row < Trial::kRows; ++row) {
      std::copy_n(&earlier.pooled[row * earlier.width], earlier.width,
                  &later.pooled[(row + 1) * later.width - earlier.width]);
      std::copy_n(earlier.ranks.data() + row * earlier.numbers, earlier.numbers,
                  later.ranks.data() + row * later.numbers + 1);
    }
    earlier.forward();
    later.forward();
    EXPECT_THAT(later.scores, ::testing::Pointwise(::testing::FloatNear(1e-5F), earlier.scores));
  }
}

TEST(Dropout, GradientsFollowTheDroppedUnits) {
  Trial trial({.dim = 3, .hidden = {20, 10}, .dropout = 0.5F}, {0, 0}, 1);
  const double without = trial.forward();
  for (std::size_t row = 0; row < trial.tile.rows; ++row) trial.tile.dropout_keys.push_back({7, row});
  EXPECT_GT(std::abs(trial.forward() - without), 0.01);
  trial.backward();
  for (std::size_t i = 0; i < trial.pooled.size(); ++i) {
    constexpr float kStep = 1e-3F;
    trial.pooled[i] += kStep;
    const double above = trial.forward();
    trial.pooled[i] -= 2 * kStep;
    EXPECT_NEAR(trial.d_pooled[i], (above - trial.forward()) / (2 * kStep), 2e-3) << i;
    trial.pooled[i] += kStep;
  }
}

}  // namespace
}  // namespace holdall::test
