#include "holdall/data/training/weights.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "holdall/data/training/training_rows.h"

namespace holdall::detail {
namespace {

std::vector<std::uint64_t> feature_hashes(const FeatureBlock& block) {
  std::vector<std::uint64_t> by_row(block.rows());
  for (const FeatureValues& values : block.features) {
    std::vector<std::uint64_t> by_value =
        values.starts.empty() ? values.keys : std::vector<std::uint64_t>(values.starts.size() - 1);
    for (const double number : values.numbers) by_value.push_back(std::bit_cast<std::uint64_t>(number));
    for (std::size_t code = 0; code + 1 < values.starts.size(); ++code) {
      for (std::size_t item = values.starts[code]; item < values.starts[code + 1]; ++item)
        by_value[code] += mix64(values.keys[item] + std::bit_cast<std::uint64_t>(values.weights[item]));
    }
    for (std::size_t row = 0; row < by_row.size(); ++row)
      by_row[row] = add_coordinate(by_row[row], by_value[values.codes[row]]);
  }
  return by_row;
}

}  // namespace

bool are_weights_counts(const StoredInput& input, const Encoder& encoder) {
  struct Sampled {
    std::uint64_t features;
    double weight;
  };
  const double share = kQuantileRows / static_cast<double>(input.blocks.rows());
  std::atomic<std::int64_t> fractions = 0;
  std::atomic<std::int64_t> over_one = 0;
  std::vector<Sampled> sample = input.blocks.collect<Sampled>(
      "judging the weights",
      [&](std::vector<Sampled>& some, const ColumnBlock& block, const StoredBlock& stored) {
        const BoundSource& source = input.sources[stored.source];
        const std::vector<double> weights = encoder.read(source, block, Depth::labels).weights;
        fractions +=
            std::ranges::count_if(weights, [](double weight) { return weight != std::floor(weight); });
        over_one += std::ranges::count_if(weights, [](double weight) { return weight > 1; });
        if (fractions != 0) return;
        const std::vector<std::uint64_t> hashes =
            feature_hashes(encoder.read(source, block, Depth::features));
        // By their features, so that the rows of a group are sampled together. A few of each are enough.
        std::unordered_map<std::uint64_t, int> taken;
        for (std::size_t row = 0; row < hashes.size(); ++row) {
          if (unit_interval(hashes[row]) < share && ++taken[hashes[row]] <= 64)
            some.push_back({hashes[row], weights[row]});
        }
      });
  const Ranks& ranks = input.blocks.ranks;
  if (ranks.sum(fractions.load()) != 0 || ranks.sum(over_one.load()) == 0) return false;

  std::ranges::sort(sample, {}, [](const Sampled& row) { return std::pair(row.features, row.weight); });
  double all = 0;
  double in_groups = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const auto is_twin = [&](std::size_t other) {
      return other < sample.size() && sample[other].features == sample[i].features;
    };
    all += sample[i].weight;
    in_groups += is_twin(i - 1) || is_twin(i + 1) ? sample[i].weight : 0;
  }
  return in_groups * 2 > all;
}

}  // namespace holdall::detail
