#include "holdall/monitoring/traffic_sample.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "holdall/base/error.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/embedding/layout.h"
#include "holdall/monitoring/zipf_fit.h"

namespace holdall::detail {
namespace {

// How often each distinct id occurs. It sorts them.
std::vector<std::int64_t> count_ids(std::span<std::uint32_t> ids) {
  std::ranges::sort(ids);
  std::vector<std::int64_t> counts;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i == 0 || ids[i] != ids[i - 1]) counts.push_back(0);
    ++counts.back();
  }
  return counts;
}

// Independent ids cannot imitate every pattern, such as batches that each hold one id.
void warn_of_misfit(double real, double expected) {
  if (std::abs(expected - real) <= 0.1 * real + 1) return;
  log(LogLevel::warning,
      fmt::format("a batch has {:.0f} distinct ids, but its benchmark parameters will give "
                  "{:.0f}; record this traffic to reproduce it",
                  real, expected));
}

}  // namespace

void TrafficSample::Moments::add(double value) { add({1, value, value * value}); }

void TrafficSample::Moments::add(const Moments& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
}

double TrafficSample::Moments::deviation() const {
  return count < 2 ? 0 : std::sqrt(std::max(0.0, squares - sum * mean()) / (count - 1));
}

TrafficSample::TrafficSample(OperatorInfo info)
    : info_(std::move(info)), features_(info_.feature_tables.size()) {}

void TrafficSample::add(const Batch& batch) {
  std::vector<BagRange> ranges;
  lay_out(batch, info_.tables, {.pooling = info_.pooling, .feature_tables = info_.feature_tables}, ranges);
  if (const std::string violation = first_violation(batch, info_.tables, ranges); !violation.empty())
    throw IndexError(violation);
  for (const BagRange& range : ranges) {
    Feature& feature = features_[range.feature];
    for (std::size_t bag = range.first_bag; bag < range.end_bag; ++bag)
      feature.lengths.add(static_cast<double>(batch.offsets[bag + 1] - batch.offsets[bag]));
    for (std::int64_t i = batch.offsets[range.first_bag]; i < batch.offsets[range.end_bag]; ++i)
      feature.ids.push_back(static_cast<std::uint32_t>(batch.indices[i]));
    batch_sizes_.add(static_cast<double>(range.end_bag - range.first_bag));
  }
  for (Feature& feature : features_) feature.batch_ends.push_back(feature.ids.size());
  if (batch.batch_sizes.size() != 0) form_.ranks = batch.batch_sizes.size() / features_.size();
  form_.weighted = form_.weighted || !batch.weights.empty();
  form_.int64_indices = batch.indices.is_int64();
  form_.int64_offsets = batch.offsets.is_int64();
  ++batches_;
  size_ += batch.indices.size() + 2 * features_.size();
}

std::int64_t TrafficSample::distinct_in_batches(std::span<const std::size_t> features) const {
  std::int64_t distinct = 0;
  std::vector<std::uint32_t> ids;
  for (std::int64_t batch = 0; batch < batches_; ++batch) {
    ids.clear();
    for (const std::size_t index : features) {
      const Feature& feature = features_[index];
      ids.insert(ids.end(), feature.ids.data() + (batch == 0 ? 0 : feature.batch_ends[batch - 1]),
                 feature.ids.data() + feature.batch_ends[batch]);
    }
    distinct += std::ssize(count_ids(ids));
  }
  return distinct;
}

std::vector<double> TrafficSample::unshared_by_table(std::span<const double> distinct_by_feature) const {
  std::vector<std::vector<std::size_t>> users(info_.tables.size());
  for (std::size_t index = 0; index < features_.size(); ++index)
    users[info_.feature_tables[index]].push_back(index);
  std::vector<double> shares(users.size(), 1);
  parallel_for(std::ssize(users), [&](std::int64_t table) {
    double apart = 0;
    for (const std::size_t index : users[table])
      apart += distinct_by_feature[index] * static_cast<double>(batches_);
    if (users[table].size() > 1 && apart > 0)
      shares[table] = std::min(1.0, static_cast<double>(distinct_in_batches(users[table])) / apart);
  });
  return shares;
}

BenchmarkParams TrafficSample::estimate() const {
  BenchmarkParams params = form_;
  params.pooling = info_.pooling;
  params.batches = batches_;
  std::int64_t most_rows = 0;
  for (const Table& table : info_.tables) {
    params.tables.push_back({.rows = table.rows, .dim = table.dim, .precision = table.precision});
    most_rows = std::max(most_rows, table.rows);
  }
  Moments lengths;
  std::vector<std::uint32_t> all_ids;
  for (std::size_t index = 0; index < features_.size(); ++index) {
    const Feature& feature = features_[index];
    params.features.push_back({info_.feature_tables[index],
                               std::llround(feature.lengths.count / static_cast<double>(batches_)),
                               feature.lengths.mean(), feature.lengths.deviation()});
    lengths.add(feature.lengths);
    all_ids.insert(all_ids.end(), feature.ids.begin(), feature.ids.end());
  }
  params.bag_mean = lengths.mean();
  params.bag_deviation = lengths.deviation();
  if (params.ranks) params.batch_deviation = batch_sizes_.deviation();
  std::vector<double> real(features_.size());
  std::vector<double> expected(features_.size());
  // All ids together take longest, so they go first.
  parallel_for(std::ssize(features_) + 1, [&](std::int64_t task) {
    if (task == 0) {
      params.ids = fit_ids({count_ids(all_ids), most_rows});
      return;
    }
    FeatureParams& result = params.features[task - 1];
    const Feature& feature = features_[task - 1];
    const std::int64_t rows = info_.tables[result.table].rows;
    std::vector<std::uint32_t> ids = feature.ids;
    IdCounts counts{count_ids(ids), rows, batches_,
                    distinct_in_batches(std::array{static_cast<std::size_t>(task - 1)})};
    real[task - 1] = static_cast<double>(counts.distinct_in_batches) / static_cast<double>(batches_);
    result.ids = fit_ids(std::move(counts));
    expected[task - 1] =
        expected_distinct(result.ids, rows, feature.lengths.sum / static_cast<double>(batches_));
  });
  params.unshared = unshared_by_table(real);
  // One batch's heavy hitters are much a matter of chance, and it may be estimated in every step.
  if (batches_ > 1)
    warn_of_misfit(std::reduce(real.begin(), real.end()), std::reduce(expected.begin(), expected.end()));
  return params;
}

}  // namespace holdall::detail
