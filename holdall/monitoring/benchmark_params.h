// A description of an operator's traffic that holds no ids. See docs/monitoring.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/embedding/options.h"
#include "holdall/embedding/table.h"

namespace holdall {

/// Ranks the ids from the commonest, at 0, to the table's last row.
struct IdDistribution {
  /// The probabilities of the first ranks.
  std::vector<double> heavy_hitters;
  /// Each later rank j gets a share of the rest that is proportional to (q + j)^-s.
  double zipf_q = 1;
  double zipf_s = 2;
};

struct FeatureParams {
  int table = 0;
  /// The mean number of its bags in a batch.
  std::int64_t batch_size = 0;
  /// The mean and the standard deviation of a bag's length.
  double bag_mean = 0;
  double bag_deviation = 0;
  IdDistribution ids;
};

struct BenchmarkParams {
  /// Only their shapes and precision count.
  std::vector<Table> tables;
  std::vector<FeatureParams> features;
  /// By table: its distinct rows in a batch, over the sum of its features'. It is 1 if they have no row in
  /// common. Empty means that they rank the rows alike.
  std::vector<double> unshared;
  Pooling pooling = Pooling::sum;
  bool weighted = false;
  bool int64_indices = true;
  bool int64_offsets = true;
  /// For batches that give each feature its own size: their ranks, and the deviation of those sizes.
  std::optional<std::int64_t> ranks;
  double batch_deviation = 0;
  /// Over all features together, where equal ids of different tables count as one.
  double bag_mean = 0;
  double bag_deviation = 0;
  IdDistribution ids;
  /// How many batches it is estimated from, or 0 if that is unknown.
  std::int64_t batches = 0;

  /// FBGEMM's form, with one more key, "holdall", for what that form lacks.
  std::string to_json() const;
  /// Reads that, or what FBGEMM wrote. Throws ValueError, naming the key.
  static BenchmarkParams from_json(std::string_view text);
};

}  // namespace holdall
