// Each network against its formula in double precision, and its gradients against that formula's slopes.
#include "holdall/model/network/network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "holdall/base/random.h"
#include "holdall/base/simd.h"
#include "holdall/model/network/field_pass.h"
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

// A batch of random values, run forward and backward. Each field has fewer rows than the one after it, and
// the last has one for each example.
struct Trial {
  Trial(const ModelOptions& options, const std::vector<int>& widths, std::size_t its_numbers,
        std::size_t outputs = 1, std::size_t its_examples = 5)
      : network(options, widths, its_numbers, outputs, {kPairScale, options.kind == ModelKind::deepfm}),
        pass(network),
        examples(its_examples),
        numbers(its_numbers),
        scores(examples * outputs) {
    for (const detail::Network::Field& field : network.fields()) {
      const std::size_t size = std::max<std::size_t>(1, examples * (sizes.size() + 1) / widths.size());
      sizes.push_back(static_cast<std::int32_t>(size));
      starts.push_back(starts.back() + size * field.columns);
      for (std::size_t example = 0; example < examples; ++example) slots.push_back((example + 1) % size);
    }
    parameters = draw(network.layout().parameters);
    gradients.assign(parameters.size(), NAN);
    rows = draw(starts.back());
    d_rows.assign(rows.size(), NAN);
    ranks = draw(examples * numbers);
    d_scores = draw(scores.size());
    tile = {.rows = examples, .gradients = gradients.data()};
  }

  std::vector<float> draw(std::size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random.symmetric(0.6F);
    return values;
  }

  detail::Matrix view(std::vector<float>& values) const {
    return {values.data(), examples, values.size() / examples, values.size() / examples};
  }

  // An example's row of each field, side by side.
  Doubles rows_of(std::size_t example, const Doubles& all) const {
    Doubles its;
    for (std::size_t field = 0; field < sizes.size(); ++field) {
      const std::size_t columns = network.fields()[field].columns;
      std::copy_n(&all[starts[field] + slots[field * examples + example] * columns], columns,
                  std::back_inserter(its));
    }
    return its;
  }

  double forward() { return forward_with(pass); }
  double forward_with(detail::FieldPass& fields) {
    fields.forward({examples, sizes, {slots.data(), examples}, rows.data()}, parameters.data(), 2);
    fields.make_room_for_gradients();
    fields.prepare(tile, 0);
    network.forward(tile, view(ranks), view(scores));
    return std::inner_product(scores.begin(), scores.end(), d_scores.begin(), 0.0);
  }
  void backward() {
    network.backward(tile, view(ranks), view(d_scores));
    pass.backward(d_rows.data(), gradients.data(), 2, {});
  }

  detail::Network network;
  detail::FieldPass pass;
  std::size_t examples;
  std::size_t numbers;
  detail::RandomStream random{11};
  std::vector<std::int32_t> sizes;
  std::vector<std::size_t> starts = {0};
  std::vector<std::uint32_t> slots;
  std::vector<float> parameters, gradients, rows, d_rows, ranks, d_scores;
  std::vector<float> scores;
  detail::Tile tile;
};

// It checks the gradient of every `step`-th value.
void check(const ModelOptions& options, const std::vector<int>& widths, std::size_t numbers,
           std::size_t outputs = 1, std::size_t examples = 5, std::size_t step = 1) {
  Trial trial(options, widths, numbers, outputs, examples);
  trial.forward();
  trial.backward();
  Formula formula{
      trial.network.layout(), options, widths, {trial.parameters.begin(), trial.parameters.end()}, outputs};
  Doubles rows(trial.rows.begin(), trial.rows.end());
  const auto score = [&](std::size_t place) {
    const std::size_t row = place / outputs;
    formula.output = place % outputs;
    const auto ranks = std::span(trial.ranks).subspan(row * numbers, numbers);
    return formula.score(trial.rows_of(row, rows).data(), {ranks.begin(), ranks.end()});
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
  for (std::size_t i = 0; i < rows.size(); i += step) ASSERT_NEAR(trial.d_rows[i], slope(rows[i]), 1e-4) << i;
  for (const detail::ParameterBlock& block : formula.layout.blocks) {
    for (std::size_t i = block.offset; i < block.offset + block.rows * block.columns; i += step) {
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

// The terms span several runs of vectors, and a field's rows several blocks.
TEST_P(Networks, MatchTheirFormulaWithWideLayersOnEachInstructionSet) {
  for (const std::string& name : instruction_sets()) {
    set_instruction_set(name);
    check({.kind = GetParam(), .dim = 16, .hidden = {171}, .cross_layers = 1, .cross_rank = 2}, {0, 0}, 1, 1,
          35, 293);
  }
  set_instruction_set("auto");
}

TEST_P(Networks, ScoreTheSameWhenTheFieldsArePooledOneByOne) {
  Trial trial({.kind = GetParam(), .dim = 3, .hidden = {7, 5}, .cross_rank = 2}, {0, 5, 0, 1}, 2);
  trial.forward();
  const std::vector<float> together = std::exchange(trial.scores, trial.draw(trial.scores.size()));
  detail::FieldPass frugal(trial.network, 0);
  trial.forward_with(frugal);
  EXPECT_EQ(trial.scores, together);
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
    later.sizes = {1, earlier.sizes[0], earlier.sizes[1]};
    later.rows.assign(later.network.fields()[0].columns, 0);
    later.rows.insert(later.rows.end(), earlier.rows.begin(), earlier.rows.end());
    later.slots.assign(later.examples, 0);
    later.slots.insert(later.slots.end(), earlier.slots.begin(), earlier.slots.end());
    for (std::size_t row = 0; row < later.examples; ++row) {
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
  for (std::size_t i = 0; i < trial.rows.size(); ++i) {
    constexpr float kStep = 1e-3F;
    trial.rows[i] += kStep;
    const double above = trial.forward();
    trial.rows[i] -= 2 * kStep;
    EXPECT_NEAR(trial.d_rows[i], (above - trial.forward()) / (2 * kStep), 2e-3) << i;
    trial.rows[i] += kStep;
  }
}

}  // namespace
}  // namespace holdall::test
