#include "holdall/monitoring/traffic_sample.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/error.h"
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

IdDistribution fit_batches(std::vector<std::uint32_t> ids, std::span<const std::size_t> batch_ends,
                           std::int64_t rows) {
  IdCounts sample{.rows = rows};
  std::size_t start = 0;
  for (const std::size_t end : batch_ends.size() > 1 ? batch_ends : batch_ends.first(0)) {
    ++sample.batches;
    sample.distinct_in_batches += std::ssize(count_ids(std::span(ids).subspan(start, end - start)));
    start = end;
  }
  sample.counts = count_ids(ids);
  return fit_ids(std::move(sample));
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
  // All ids together take longest, so they go first.
  parallel_for(std::ssize(features_) + 1, [&](std::int64_t task) {
    if (task == 0) {
      params.ids = fit_batches(std::move(all_ids), {}, most_rows);
      return;
    }
    FeatureParams& result = params.features[task - 1];
    const Feature& feature = features_[task - 1];
    result.ids = fit_batches(feature.ids, feature.batch_ends, info_.tables[result.table].rows);
  });
  return params;
}

}  // namespace holdall::detail
