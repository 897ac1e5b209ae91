#include "holdall/monitoring/zipf_fit.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

namespace holdall::detail {
namespace {

// FBGEMM's rule for how many heavy hitters there are.
constexpr std::size_t kMostHeavyHitters = 20;
constexpr double kHeavyShare = 0.9;
// An id with a lower count may be among the heavy hitters by luck, so it stays in the tail for the fit.
constexpr std::int64_t kSureCount = 30;

constexpr double kLowestExponent = 0.01;
constexpr double kHighestExponent = 10;
// What a larger q must gain, in squared standard errors. A small sample cannot tell q from s.
constexpr double kCostOfShift = 4;
// Beyond this many samples' worth of precision, the error is the model's and not the sample's.
constexpr double kMostEvidence = 3000;
// How far, as a share, the distinct ids of a batch may be off at no cost, and the cost of more.
constexpr double kBatchSlack = 0.01;
constexpr double kWeightOfBatch = 3000;

// Ranks that are close enough to share one probability.
struct RankGroup {
  double rank;
  double size;
};

std::vector<RankGroup> group_ranks(std::int64_t first, std::int64_t end) {
  std::vector<RankGroup> groups;
  for (std::int64_t rank = first; rank < end;) {
    const std::int64_t size = std::clamp<std::int64_t>(rank / 6, 1, end - rank);
    groups.push_back(
        {static_cast<double>(rank) + static_cast<double>(size - 1) / 2, static_cast<double>(size)});
    rank += size;
  }
  return groups;
}

// The tail's ids when only a share of the sample is kept.
struct Thinned {
  double share = 1;
  double distinct = 0;
  /// The uses of an id after its first.
  double repeats = 0;

  // Half a pair of equal ids is added, so that a sample without any still has odds.
  double log_odds() const { return std::log(distinct / (repeats + share * share / 2)); }
};

class TailFit {
 public:
  /// `counts` fall, and belong to ranks from `first_rank` on.
  TailFit(std::span<const std::int64_t> counts, std::int64_t first_rank, const IdCounts& sample)
      : groups_(group_ranks(first_rank, sample.rows)),
        first_rank_(static_cast<double>(first_rank)),
        ids_(std::accumulate(counts.begin(), counts.end(), 0.0)) {
    // With fewer than one use of the commonest id, thinning shows nothing new.
    for (double share = 1; share * static_cast<double>(counts.front()) > 0.3; share /= 3)
      observed_.push_back(thin(counts, share));
    evidence_ = std::min({kMostEvidence, ids_, observed_.front().repeats + 1});
  }

  /// `miss(q, s)` is added to the error, and outweighs it.
  void require(std::function<double(double, double)> miss) { miss_ = std::move(miss); }

  double error(double q, double s) const {
    std::vector<double> uses(groups_.size());
    double sum = 0;
    for (std::size_t i = 0; i < uses.size(); ++i) {
      uses[i] = std::pow((q + groups_[i].rank) / (q + first_rank_), -s);
      sum += uses[i] * groups_[i].size;
    }
    double squares = 0;
    for (const Thinned& observed : observed_)
      squares += std::pow(expect(uses, ids_ / sum, observed.share).log_odds() - observed.log_odds(), 2);
    const double excess = miss_ ? miss_(q, s) : 0;
    return evidence_ * (squares / static_cast<double>(observed_.size()) + kWeightOfBatch * excess * excess);
  }

 private:
  Thinned thin(std::span<const std::int64_t> counts, double share) const {
    double distinct = 0;
    while (!counts.empty()) {
      const auto equal = std::ranges::upper_bound(counts, counts.front(), std::greater{}) - counts.begin();
      distinct += static_cast<double>(equal) * (1 - std::pow(1 - share, static_cast<double>(counts.front())));
      counts = counts.subspan(equal);
    }
    return {share, distinct, std::max(0.0, ids_ * share - distinct)};
  }

  // Each id's count is nearly Poisson.
  Thinned expect(std::span<const double> uses, double scale, double share) const {
    double distinct = 0;
    for (std::size_t i = 0; i < uses.size(); ++i)
      distinct -= groups_[i].size * std::expm1(-uses[i] * scale * share);
    return {share, distinct, std::max(0.0, ids_ * share - distinct)};
  }

  std::vector<RankGroup> groups_;
  double first_rank_;
  double ids_;
  double evidence_ = 0;
  std::vector<Thinned> observed_;
  std::function<double(double, double)> miss_;
};

// A golden-section search.
double minimise(double low, double high, int steps, const std::function<double(double)>& cost) {
  constexpr double kShrink = 0.6180339887;
  double left = high - kShrink * (high - low);
  double right = low + kShrink * (high - low);
  double left_cost = cost(left);
  double right_cost = cost(right);
  for (int step = 0; step < steps; ++step) {
    if (left_cost <= right_cost) {
      high = std::exchange(right, left);
      left = high - kShrink * (high - low);
      right_cost = std::exchange(left_cost, cost(left));
    } else {
      low = std::exchange(left, right);
      right = low + kShrink * (high - low);
      left_cost = std::exchange(right_cost, cost(right));
    }
  }
  return (low + high) / 2;
}

void fit_tail(const TailFit& fit, double rows, IdDistribution& result) {
  const auto best_exponent = [&](double q) {
    return minimise(kLowestExponent, kHighestExponent, 18, [&](double s) { return fit.error(q, s); });
  };
  const auto cost = [&](double log_q) {
    const double q = std::exp(log_q);
    return fit.error(q, best_exponent(q)) + kCostOfShift * log_q / 2;
  };
  // The cost may have several valleys in q, so a coarse scan comes first.
  constexpr double kStride = 1.5;
  double best = 0;
  const double plain_cost = cost(0);
  double best_cost = plain_cost;
  for (int step = 1;
       kStride * step < std::log(rows) + kStride && kCostOfShift * kStride * step / 2 < best_cost; ++step) {
    if (const double its_cost = cost(kStride * step); its_cost < best_cost) {
      best_cost = its_cost;
      best = kStride * step;
    }
  }
  if (best_cost + kCostOfShift < plain_cost)
    result.zipf_q = std::round(std::exp(minimise(best - kStride, best + kStride, 6, cost)) * 100) / 100;
  result.zipf_s = std::round(best_exponent(result.zipf_q) * 1000) / 1000;
}

}  // namespace

double expected_distinct(const IdDistribution& ids, std::int64_t rows, double count) {
  const auto chance_of = [&](double probability) { return 1 - std::pow(1 - probability, count); };
  double distinct = 0;
  double rest = 1;
  for (const double probability : ids.heavy_hitters) {
    distinct += chance_of(probability);
    rest -= probability;
  }
  const std::vector<RankGroup> groups = group_ranks(std::ssize(ids.heavy_hitters), rows);
  const auto weight = [&](const RankGroup& group) {
    return std::pow(1 + group.rank / ids.zipf_q, -ids.zipf_s);
  };
  double sum = 0;
  for (const RankGroup& group : groups) sum += group.size * weight(group);
  for (const RankGroup& group : groups)
    distinct += group.size * chance_of(std::max(rest, 0.0) * weight(group) / sum);
  return distinct;
}

IdDistribution fit_ids(IdCounts sample) {
  std::vector<std::int64_t>& counts = sample.counts;
  std::ranges::sort(counts, std::greater{});
  sample.rows = std::max(sample.rows, std::ssize(counts));
  const double ids = std::accumulate(counts.begin(), counts.end(), 0.0);
  IdDistribution result;
  std::size_t sure = 0;
  double heavy_ids = 0;
  for (const std::int64_t count : std::span(counts).first(std::min(counts.size(), kMostHeavyHitters))) {
    if (heavy_ids > kHeavyShare * ids) break;
    heavy_ids += static_cast<double>(count);
    result.heavy_hitters.push_back(static_cast<double>(count) / ids);
    sure += count >= kSureCount ? 1 : 0;
  }
  if (result.heavy_hitters.size() == counts.size()) return result;

  const auto tail = std::span(counts).subspan(sure);
  TailFit fit(tail, static_cast<std::int64_t>(sure), sample);
  // Ids that come in bursts repeat more in a batch than in a random share of the sample. A benchmark must
  // above all match the batch, as far as chance does not explain the difference.
  if (sample.batches > 1) {
    fit.require([&, trial = result](double q, double s) mutable {
      trial.zipf_q = q;
      trial.zipf_s = s;
      const auto batches = static_cast<double>(sample.batches);
      const auto real = static_cast<double>(sample.distinct_in_batches);
      const double expected = batches * expected_distinct(trial, sample.rows, ids / batches);
      return std::max(0.0, std::abs(std::log(expected / real)) - kBatchSlack - 2 / std::sqrt(real));
    });
  }
  fit_tail(fit, static_cast<double>(sample.rows), result);
  return result;
}

}  // namespace holdall::detail
