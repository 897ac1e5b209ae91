#include "holdall/data/training/holdout.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/training/training_rows.h"

namespace holdall::detail {
namespace {

// <random>'s distribution gives other numbers with each standard library.
double binomial(RandomStream random, double trials, double chance) {
  constexpr double kNormalFrom = 100;
  if (chance > 0.5) return trials - binomial(random, trials, 1 - chance);
  if (trials * chance >= kNormalFrom) {
    const double radius = std::sqrt(-2 * std::log1p(-random.uniform()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.uniform());
    return std::clamp(std::round(trials * chance + normal * std::sqrt(trials * chance * (1 - chance))), 0.0,
                      trials);
  }
  // The gaps between successes are geometric.
  double successes = 0;
  while ((trials -= 1 + std::floor(std::log1p(-random.uniform()) / std::log1p(-chance))) >= 0) ++successes;
  return successes;
}

}  // namespace

std::vector<std::uint32_t> RowShare::rows() const {
  std::vector<std::uint32_t> result;
  for (std::uint32_t row = 0; row < weights.size(); ++row) {
    if (weights[row] >= 0) result.push_back(row);
  }
  return result;
}

Holdout::Holdout(const StoredInput& input, const Encoder& encoder, double share, std::uint64_t seed,
                 bool may_share_a_time)
    : share_(share),
      rows_(input.blocks.rows()),
      key_(random_bits(seed, 'h')),
      are_weights_counts_(encoder.schema.weight_use == WeightUse::count) {
  const Schema& schema = encoder.schema;
  if (share_ == 0 || !schema.time_column) return;
  const double sampled = kQuantileRows / static_cast<double>(input.blocks.rows());
  std::vector<double> times = input.blocks.collect<double>(
      "ordering by time",
      [&](std::vector<double>& some, const ColumnBlock& block, const StoredBlock& stored) {
        std::int64_t number = stored.first_row;
        const FeatureBlock features =
            encoder.read_strictly(input.sources[stored.source], block, Depth::labels);
        for (const double time : features.times) {
          if (is_sampled(number++, sampled)) some.push_back(time);
        }
      });
  std::ranges::sort(times);
  const auto later = std::ranges::upper_bound(times, times.front());
  if (later == times.end() && may_share_a_time) return;
  if (later == times.end())
    fail("column {} has one time only, so no rows are the latest",
         quote(schema.columns[*schema.time_column].name));
  const auto held =
      std::clamp<std::size_t>(std::llround(share_ * static_cast<double>(times.size())), 1, times.size());
  from_time_ = std::max(times[times.size() - held], *later);
}

Split Holdout::split(const FeatureBlock& block, std::int64_t first_row) const {
  // A count beyond this tells a vocabulary nothing more.
  constexpr double kMostUses = 1 << 24;
  Split result;
  for (RowShare* side : {&result.trained, &result.held})
    *side = {std::vector<double>(block.rows(), -1), std::vector<std::uint32_t>(block.rows())};
  for (std::size_t row = 0; row < block.rows(); ++row) {
    const auto put = [&](RowShare& side, double weight) {
      side.weights[row] = weight;
      side.uses[row] =
          are_weights_counts_ ? static_cast<std::uint32_t>(std::clamp(weight, 1.0, kMostUses)) : 1;
    };
    const double weight = block.weights[row];
    if (share_ == 0 || first_row >= rows_) {
      put(result.trained, weight);
    } else if (from_time_) {
      put(block.times[row] >= *from_time_ ? result.held : result.trained, weight);
    } else if (const std::uint64_t bits = random_bits(key_, first_row + row); !are_weights_counts_) {
      put(unit_interval(bits) < share_ ? result.held : result.trained, weight);
    } else {
      const double held = binomial(RandomStream(bits), weight, share_);
      if (held > 0) put(result.held, held);
      if (held < weight) put(result.trained, weight - held);
    }
  }
  return result;
}

}  // namespace holdall::detail
