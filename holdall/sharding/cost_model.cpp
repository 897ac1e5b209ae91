#include "holdall/sharding/cost_model.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/monitoring/zipf_fit.h"

namespace holdall::detail {
namespace {

// A byte that is sent or received takes about this many times as long as one that is read from memory.
constexpr double kNetworkWeight = 4;
// The two counts that a rank sends for each feature of each shard.
constexpr double kLaneBytes = 8;
constexpr std::int64_t kUsualBatchSize = 1024;

double measured_batch_size(const std::optional<BenchmarkParams>& traffic) {
  std::int64_t largest = 0;
  for (const FeatureParams& feature :
       traffic ? std::span(traffic->features) : std::span<const FeatureParams>())
    largest = std::max(largest, feature.batch_size);
  return static_cast<double>(largest != 0 ? largest : kUsualBatchSize);
}

}  // namespace

void Cost::add(const Cost& other, int times) {
  memory_bytes += other.memory_bytes * times;
  lookup_bytes += other.lookup_bytes * times;
  sent_bytes += other.sent_bytes * times;
  work += other.work * times;
}

Cost TableCost::total(int ranks) const {
  Cost sum;
  sum.add(everywhere, ranks);
  for (const Cost& shard : shards) sum.add(shard);
  return sum;
}

CostModel::CostModel(std::span<const Table> tables, OptimizerKind optimizer, const EmbeddingOptions& options,
                     int ranks, const PlanOptions& wishes)
    : tables_(tables),
      optimizer_(optimizer),
      ranks_(ranks),
      id_bytes_(wishes.traffic && wishes.traffic->weighted ? 8 : 4),
      batch_size_(wishes.batch_size.value_or(static_cast<std::int64_t>(measured_batch_size(wishes.traffic)))),
      traffic_(tables.size()) {
  const std::vector<int>& feature_tables = options.feature_tables;
  if (wishes.traffic &&
      !std::ranges::equal(wishes.traffic->features, feature_tables, {}, &FeatureParams::table)) {
    fail("the measured traffic is of other tables: it has {} features on {} tables, and these are {} on {}",
         wishes.traffic->features.size(), wishes.traffic->tables.size(), feature_tables.size(),
         tables.size());
  }
  const bool is_weighted = wishes.traffic && wishes.traffic->weighted;
  const double scale = static_cast<double>(batch_size_) / measured_batch_size(wishes.traffic);
  const FeatureParams uniform{.batch_size = kUsualBatchSize, .bag_mean = 1, .ids = {.zipf_s = 0}};
  for (std::size_t index = 0; index < feature_tables.size(); ++index) {
    const FeatureParams& feature = wishes.traffic ? wishes.traffic->features[index] : uniform;
    const std::int64_t rows = tables[feature_tables[index]].rows;
    Traffic& its = traffic_[feature_tables[index]];
    const double bags = static_cast<double>(feature.batch_size) * scale;
    const double ids = bags * feature.bag_mean;
    if (ids <= 0) continue;
    ++its.features;
    const auto distinct_of = [&](double count) {
      return std::min(count, expected_distinct(feature.ids, rows, count));
    };
    const double distinct_on_rank = distinct_of(ids / ranks_);
    its.distinct = std::min(its.distinct + distinct_of(ids), static_cast<double>(rows));
    its.distinct_on_rank = std::min(its.distinct_on_rank + distinct_on_rank, static_cast<double>(rows));
    // Without pooling each id has a vector of its own.
    if (!is_weighted && (options.pooling == Pooling::none || feature.bag_mean == 1)) {
      its.merged_ids += distinct_on_rank * ranks_;
    } else {
      its.bags.push_back(feature.bag_mean < 1 ? std::pair(ids, 1.0) : std::pair(bags, feature.bag_mean));
    }
    if (!feature.ids.heavy_hitters.empty())
      its.hottest = std::max(its.hottest, feature.ids.heavy_hitters.front());
  }
}

TableCost CostModel::cost(std::size_t table, ShardingKind kind, int shards) const {
  const Table& whole = tables_[table];
  const Traffic& traffic = traffic_[table];
  const bool is_replicated = kind == ShardingKind::replicated;
  TableCost result;
  for (const Shard& shard : shards_of(whole, table, {kind, std::vector<int>(is_replicated ? 0 : shards)})) {
    const Table row{.rows = 1, .dim = shard.columns, .precision = whole.precision};
    const auto read_bytes = static_cast<double>(row.dim * bytes_per_value(row.precision));
    const auto update_bytes = 2 * static_cast<double>(table_bytes(row, optimizer_));
    const double vector_bytes = 4 * static_cast<double>(shard.columns);
    Cost cost{{.memory_bytes = shard.rows * static_cast<std::int64_t>(table_bytes(row, optimizer_))}};
    if (is_replicated) {
      // Each rank sends the gradient of its distinct rows to all others, and applies all of theirs.
      cost.sent_bytes = (ranks_ - 1) * (4 + traffic.distinct_on_rank * (4 + vector_bytes));
      double ids = traffic.merged_ids;
      for (const auto& [bags, length] : traffic.bags) ids += bags * length;
      cost.lookup_bytes = ids / ranks_ * read_bytes + traffic.distinct * update_bytes;
      cost.work = cost.lookup_bytes + 2 * kNetworkWeight * cost.sent_bytes;
      result.everywhere = cost;
      continue;
    }
    // The commonest row is taken to be the first, as it is in the trainer's tables.
    const auto step = static_cast<double>(shard.row_step);
    const double share = (1 - traffic.hottest) / step + (shard.first_row == 0 ? traffic.hottest : 0);
    double ids = traffic.merged_ids / step;
    double vectors = ids;
    double lengths = 0;
    for (const auto& [bags, length] : traffic.bags) {
      const double reached = bags * (1 - std::pow(1 - std::min(share, 1.0), length));
      ids += bags * length * share;
      vectors += reached;
      lengths += length > 1 ? reached : 0;
    }
    const double remote = (ranks_ - 1) / ranks_;
    const double incoming = remote * (ids * id_bytes_ + lengths * 4 + vectors * vector_bytes +
                                      ranks_ * traffic.features * kLaneBytes);
    cost.sent_bytes = remote * vectors * vector_bytes;
    cost.lookup_bytes = ids * read_bytes + traffic.distinct / step * update_bytes;
    cost.work = cost.lookup_bytes + kNetworkWeight * (incoming + cost.sent_bytes);
    // The other end of that traffic is spread over the ranks.
    result.everywhere.sent_bytes += incoming / ranks_;
    result.everywhere.work += kNetworkWeight * (incoming + cost.sent_bytes) / ranks_;
    result.shards.push_back(cost);
  }
  return result;
}

}  // namespace holdall::detail
