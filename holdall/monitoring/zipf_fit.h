// Internal: the distribution of ids, from how often each one occurred.
#pragma once

#include <cstdint>
#include <vector>

#include "holdall/monitoring/benchmark_params.h"

namespace holdall::detail {

struct IdCounts {
  /// One for each distinct id of the sample, in any order.
  std::vector<std::int64_t> counts;
  /// How many ids there could be.
  std::int64_t rows = 0;
  /// The sample's batches, and each one's distinct ids added up. 0 if it has no batches.
  std::int64_t batches = 0;
  std::int64_t distinct_in_batches = 0;
};

/// Chooses the distribution over all rows whose samples repeat ids as often as this one does, at every size
/// from a few ids to the whole. Fitting the frequencies of the ids that were seen would leave out those that
/// were not, and so misjudge both the exponent and the share of distinct rows.
IdDistribution fit_ids(IdCounts sample);

/// The mean number of distinct ids among `count` independent ones.
double expected_distinct(const IdDistribution& ids, std::int64_t rows, double count);

}  // namespace holdall::detail
