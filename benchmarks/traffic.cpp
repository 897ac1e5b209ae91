#include "benchmarks/traffic.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/base/zipf.h"
#include "holdall/io/file.h"

namespace holdall::bench {
namespace {

using detail::fail;
using detail::RandomStream;

// The floor keeps about twice as much again.
constexpr std::size_t kMostBatchBytes = std::size_t{512} << 20;
constexpr std::int64_t kMostSynthesisedBatches = 1000;

double normal(RandomStream& random) {
  const double radius = std::sqrt(-2 * std::log1p(-random.uniform()));
  return radius * std::cos(2 * std::numbers::pi * random.uniform());
}

// A count with this mean and deviation: log-normal, so that it is never negative, and rounded by chance.
std::int64_t draw_count(double mean, double deviation, RandomStream& random) {
  const double fraction = mean - std::floor(mean);
  // The rounding adds variance of its own.
  const double variance = deviation * deviation - (deviation < 0.6 ? fraction * (1 - fraction) : 1.0 / 6);
  if (mean > 0 && variance > 1e-3) {
    const double spread = std::log1p(variance / (mean * mean));
    mean = std::min(mean * std::exp(std::sqrt(spread) * normal(random) - spread / 2), mean + 30 * deviation);
  }
  return static_cast<std::int64_t>(mean + random.uniform());
}

// Draws ranks by inverting their cumulative probability. Far ranks go in groups that share a probability.
class IdSampler {
 public:
  /// The ranks that are its own start at `shift` among those of its table.
  IdSampler(const IdDistribution& ids, std::int64_t rows, std::int64_t shift)
      : scatter_(std::max<std::int64_t>(rows, 1), 0), shift_(shift) {
    const auto heavy = std::min(std::ssize(ids.heavy_hitters), rows);
    cumulative_.assign(ids.heavy_hitters.begin(), ids.heavy_hitters.begin() + heavy);
    const double rest = std::max(0.0, 1 - std::accumulate(cumulative_.begin(), cumulative_.end(), 0.0));
    starts_.resize(heavy + 1);
    std::iota(starts_.begin(), starts_.end(), 0);
    double tail = 0;
    for (std::int64_t rank = heavy; rank < rows; rank = starts_.back()) {
      const std::int64_t size = std::clamp<std::int64_t>(rank / 64, 1, rows - rank);
      const double middle = static_cast<double>(rank) + static_cast<double>(size - 1) / 2;
      const double ratio = (ids.zipf_q + middle) / (ids.zipf_q + static_cast<double>(heavy));
      tail += cumulative_.emplace_back(static_cast<double>(size) * std::pow(ratio, -ids.zipf_s));
      starts_.push_back(rank + size);
    }
    for (double& weight : std::span(cumulative_).subspan(heavy)) weight *= rest / tail;
    std::partial_sum(cumulative_.begin(), cumulative_.end(), cumulative_.begin());
  }

  std::int64_t draw(RandomStream& random) const {
    const double point = random.uniform() * cumulative_.back();
    const auto group =
        std::upper_bound(cumulative_.begin(), cumulative_.end() - 1, point) - cumulative_.begin();
    const auto within = static_cast<std::int64_t>(random.below(starts_[group + 1] - starts_[group]));
    const std::int64_t rank = starts_[group] + within;
    // The golden ratio spreads the common ranks evenly.
    const bool is_common =
        detail::unit_interval(static_cast<std::uint64_t>(rank) * detail::kGoldenGamma) < common;
    return scatter_.scatter(is_common ? rank : rank + shift_);
  }

  /// The share of ranks that mean the same row to all features of its table.
  double common = 1;

 private:
  detail::ZipfIds scatter_;
  std::int64_t shift_;
  std::vector<double> cumulative_;
  std::vector<std::int64_t> starts_;
};

StoredBatch::Indices with_width(std::vector<std::int64_t> values, bool is_int64) {
  if (is_int64) return values;
  return std::vector<std::int32_t>(values.begin(), values.end());
}

bool has_variable_batch(const BenchmarkParams& params) {
  return params.ranks || std::ranges::any_of(params.features, [&](const FeatureParams& feature) {
           return feature.batch_size != params.features.front().batch_size;
         });
}

StoredBatch synthesise_batch(const BenchmarkParams& params, std::span<const IdSampler> samplers,
                             RandomStream random) {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets = {0};
  std::vector<std::int64_t> sizes;
  const std::int64_t ranks = has_variable_batch(params) ? params.ranks.value_or(1) : 0;
  for (std::size_t index = 0; index < params.features.size(); ++index) {
    const FeatureParams& feature = params.features[index];
    for (std::int64_t rank = 0; rank < ranks; ++rank) sizes.push_back((feature.batch_size + rank) / ranks);
    for (std::int64_t bag = 0; bag < feature.batch_size; ++bag) {
      for (auto left = draw_count(feature.bag_mean, feature.bag_deviation, random); left > 0; --left)
        indices.push_back(samplers[index].draw(random));
      offsets.push_back(std::ssize(indices));
    }
  }
  std::vector<float> weights(params.weighted ? indices.size() : 0);
  for (float& weight : weights) weight = 1 + random.symmetric(0.5F);
  return {.indices = with_width(std::move(indices), params.int64_indices),
          .offsets = with_width(std::move(offsets), params.int64_offsets),
          .weights = std::move(weights),
          .batch_sizes = std::move(sizes)};
}

// As BenchmarkParams::unshared, for a few trial batches in which this share of ranks is common.
double unshared_with(double common, const BenchmarkParams& params, std::span<const std::size_t> features,
                     std::span<IdSampler> samplers) {
  RandomStream random(0);
  double apart = 0;
  double together = 0;
  const auto distinct = [](std::span<std::int64_t> ids) {
    std::ranges::sort(ids);
    double count = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) count += i == 0 || ids[i] != ids[i - 1] ? 1 : 0;
    return count;
  };
  for (int trial = 0; trial < 100 && apart < 20'000; ++trial) {
    std::vector<std::int64_t> ids;
    for (const std::size_t index : features) {
      const FeatureParams& feature = params.features[index];
      const auto count = static_cast<std::size_t>(static_cast<double>(feature.batch_size) * feature.bag_mean);
      samplers[index].common = common;
      for (std::size_t i = 0; i < count; ++i) ids.push_back(samplers[index].draw(random));
      apart += distinct(std::span(ids).last(count));
    }
    together += distinct(ids);
  }
  return apart > 0 ? together / apart : 1;
}

std::vector<IdSampler> make_samplers(const BenchmarkParams& params) {
  std::vector<std::vector<std::size_t>> users(params.tables.size());
  for (std::size_t index = 0; index < params.features.size(); ++index)
    users[params.features[index].table].push_back(index);
  std::vector<IdSampler> samplers;
  std::vector<std::int64_t> made(users.size());
  samplers.reserve(params.features.size());
  for (const FeatureParams& feature : params.features) {
    const std::int64_t rows = params.tables[feature.table].rows;
    samplers.emplace_back(feature.ids, rows, rows * made[feature.table]++ / std::ssize(users[feature.table]));
  }
  for (std::size_t table = 0; table < params.unshared.size(); ++table) {
    if (users[table].size() < 2) continue;
    // The more ranks are common, the fewer rows are distinct.
    double low = 0;
    double high = 1;
    for (int step = 0; step < 8; ++step) {
      const double middle = (low + high) / 2;
      (unshared_with(middle, params, users[table], samplers) > params.unshared[table] ? low : high) = middle;
    }
    for (const std::size_t index : users[table]) samplers[index].common = high == 1 ? 1 : low;
  }
  return samplers;
}

double values_per_batch(const BenchmarkParams& params) {
  double values = static_cast<double>(params.ranks.value_or(0)) * static_cast<double>(params.features.size());
  for (const FeatureParams& feature : params.features)
    values += static_cast<double>(feature.batch_size) * std::max(feature.bag_mean, 1.0);
  return values;
}

// An empty shard cannot be allocated, and no id reaches the row that it gets.
std::vector<Table> allocatable(std::vector<Table> tables) {
  for (Table& table : tables) table.rows = std::max<std::int64_t>(table.rows, 1);
  return tables;
}

}  // namespace

Traffic replay(const std::filesystem::path& path) {
  Recording recording(path);
  const OperatorInfo& info = recording.info();
  Traffic traffic{allocatable(info.tables), {.pooling = info.pooling, .feature_tables = info.feature_tables}};
  std::size_t bytes = 0;
  while (std::optional<StoredBatch> batch = recording.next()) {
    bytes += batch->bytes();
    if (bytes > kMostBatchBytes && !traffic.batches.empty()) {
      log(LogLevel::warning,
          fmt::format("only the first {} batches of {} are replayed, as the limit is {}",
                      traffic.batches.size(), detail::display(path), detail::format_bytes(kMostBatchBytes)));
      break;
    }
    traffic.batches.push_back(std::move(*batch));
  }
  if (traffic.batches.empty()) fail("{} holds no batch", detail::display(path));
  return traffic;
}

void check_params(const BenchmarkParams& params) {
  double floats = 0;
  for (std::size_t index = 0; index < params.features.size(); ++index) {
    const FeatureParams& feature = params.features[index];
    const Table& table = params.tables[feature.table];
    if (table.rows == 0 && feature.bag_mean > 0) fail("feature {} has ids, but its table has no rows", index);
    if (!params.int64_indices && table.rows > INT32_MAX + std::int64_t{1})
      fail("feature {} has int32 ids, which cannot reach its table's {} rows", index, table.rows);
    if (feature.bag_deviation > kMaxIdsPerBatch / 100) fail("the bags of feature {} vary too much", index);
    floats += static_cast<double>(feature.batch_size) * static_cast<double>(table.dim) *
              (params.pooling == Pooling::none ? feature.bag_mean : 1);
  }
  if (values_per_batch(params) > kMaxIdsPerBatch || floats > kMaxOutputFloats)
    fail("a batch may hold at most {:g} ids and {:g} output values", kMaxIdsPerBatch, kMaxOutputFloats);
}

Traffic synthesise(const BenchmarkParams& params, std::uint64_t seed) {
  Traffic traffic{allocatable(params.tables), {.pooling = params.pooling}};
  for (const FeatureParams& feature : params.features)
    traffic.options.feature_tables.push_back(feature.table);
  const std::vector<IdSampler> samplers = make_samplers(params);
  // As many as were sampled, so that the caches fare as in a replay of those.
  const auto affordable = static_cast<std::int64_t>(kMostBatchBytes / (16 * values_per_batch(params) + 1));
  traffic.batches.resize(
      std::max(kFewestBatches, std::min({params.batches, affordable, kMostSynthesisedBatches})));
  detail::parallel_for(std::ssize(traffic.batches), [&](std::int64_t index) {
    traffic.batches[index] =
        synthesise_batch(params, samplers, RandomStream(detail::random_bits(seed, index)));
  });
  return traffic;
}

}  // namespace holdall::bench
