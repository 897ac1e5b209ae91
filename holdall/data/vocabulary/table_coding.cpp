#include "holdall/data/vocabulary/table_coding.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace holdall::detail {
namespace {

// No one value may swamp the others.
constexpr double kLargestScaled = 4;

}  // namespace

double TableCoding::scaled(std::uint32_t row, double value) const {
  if (value_divisors.empty()) return value;
  if (kind == TableKind::vector) {
    if (row == 0 || std::isnan(value)) return row == 0 ? 1 : 0;
    const double deviations = (value - value_offsets[row]) / value_divisors[row];
    // A step moves all of a vector's rows at once, so their factors must shrink with their number.
    return std::clamp(deviations, -kLargestScaled, kLargestScaled) / std::sqrt(static_cast<double>(length));
  }
  const double factor = value / value_divisors[row];
  if (!damps_outliers || std::abs(factor) <= 1) return factor;
  return std::copysign(std::min(1 + std::log(std::abs(factor)), kLargestScaled), factor);
}

void TableCoding::use_shard(VocabularyShard own) {
  std::int64_t all_rows = 0;
  for (const ValueRun& run : own.counts) all_rows += run.length;
  vocabulary = Vocabulary::without_keys(all_rows);
  row_counts.clear();
  shard = std::move(own);
}

void TableCoding::fit_to_vectors(std::span<const double> sample) {
  value_offsets.assign(rows(), 0);
  value_divisors.assign(rows(), 1);
  std::vector<double> values;
  for (int position = 0; position < length; ++position) {
    values.clear();
    for (std::size_t i = position; i < sample.size(); i += length) {
      if (!std::isnan(sample[i])) values.push_back(std::clamp<double>(sample[i], -FLT_MAX, FLT_MAX));
    }
    if (values.empty()) continue;
    // In order, so that the sums do not depend on how ranks have split the sample.
    std::ranges::sort(values);
    const double low = values[values.size() / 100];
    const double high = values[values.size() - 1 - values.size() / 100];
    for (double& value : values) value = low < high ? std::clamp(value, low, high) : value;
    const double mean =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    const auto deviation = static_cast<float>(std::sqrt(squares / static_cast<double>(values.size())));
    value_offsets[position + 1] = static_cast<float>(mean);
    // A constant that is rounded another way must not pass for a large deviation.
    if (values.front() < values.back() && deviation > 0) value_divisors[position + 1] = deviation;
  }
}

}  // namespace holdall::detail
