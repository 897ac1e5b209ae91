#include "holdall/model/inference/model_tables.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/codec.h"
#include "holdall/io/file.h"
#include "holdall/model/network/network.h"
#include "holdall/model/network/user_tower.h"

namespace holdall::detail {

std::vector<Table> tables_for(const ModelOptions& options, const Encoder& encoder, bool random_start) {
  // DLRM sees embeddings only through their products, whose gradient vanishes near zero.
  float init_bound = options.kind == ModelKind::dlrm ? 0.1F : 0.01F;
  const Schema& schema = encoder.schema;
  if (schema.is_recommender()) init_bound = kUntrainedLength / 2 / std::sqrt(static_cast<float>(options.dim));
  std::vector<Table> tables;
  tables.reserve(encoder.tables.size());
  for (const TableCoding& table : encoder.tables) {
    // A user's history stands for the id, so that table only numbers the users.
    const bool is_unused = schema.user_column && table.name == schema.columns[*schema.user_column].table;
    tables.push_back(
        {table.name, table.rows(),
         static_cast<std::int64_t>(is_unused ? 1 : table_dim(options, table.width, schema.label_count())),
         options.precision, random_start ? init_bound : 0});
  }
  return tables;
}

EmbeddingOptions options_for(const Encoder& encoder, bool stochastic_rounding, std::uint64_t seed) {
  EmbeddingOptions options{.stochastic_rounding = stochastic_rounding, .seed = seed};
  for (const Feature& feature : encoder.features) options.feature_tables.push_back(feature.table);
  return options;
}

BenchmarkParams traffic_for(const Encoder& encoder, std::int64_t rows) {
  // Rows come commonest first, and the rest are taken as equally likely.
  constexpr std::size_t kListedRows = 2048;
  BenchmarkParams traffic{.weighted = encoder.count_of(FeatureType::bag) != 0};
  for (const Feature& feature : encoder.features) {
    std::vector<std::int64_t> counts;
    double uses = 0;
    encoder.tables[feature.table].for_each_count([&](std::int64_t count) {
      uses += static_cast<double>(count);
      if (counts.size() < kListedRows) counts.push_back(count);
    });
    uses = std::max(uses, 1.0);
    const auto sharers =
        static_cast<double>(std::ranges::count(encoder.features, feature.table, &Feature::table));
    const double length = feature.type == FeatureType::bag
                              ? uses / sharers / static_cast<double>(std::max<std::int64_t>(rows, 1))
                              : 1;
    FeatureParams its{.table = feature.table, .batch_size = 1, .bag_mean = length, .ids = {.zipf_s = 0}};
    for (const std::int64_t count : counts)
      its.ids.heavy_hitters.push_back(static_cast<double>(count) / uses);
    traffic.features.push_back(std::move(its));
  }
  return traffic;
}

BenchmarkParams read_params(const std::filesystem::path& path) {
  const std::string text = read_text(path, std::size_t{16} << 20);
  try {
    return BenchmarkParams::from_json(text);
  } catch (const ValueError& error) {
    fail("{} is no benchmark-parameters file: {}", display(path), error.what());
  }
}

PlanOptions plan_options_for(const ShardingOptions& sharding, std::span<const Table> tables,
                             BenchmarkParams traffic, std::optional<std::int64_t> batch_size) {
  PlanOptions options{.table_kinds = std::vector(tables.size(), sharding.kind),
                      .memory_limit = sharding.memory_limit,
                      .traffic = sharding.params.empty() ? std::move(traffic) : read_params(sharding.params),
                      .batch_size = batch_size};
  std::vector<std::string> names;
  for (const Table& table : tables) names.push_back(table.name);
  std::set<std::string> given;
  for (const std::string& assignment : sharding.tables) {
    const std::size_t equals = assignment.rfind('=');
    if (equals == std::string::npos) fail("sharding.tables needs TABLE=KIND, not {}", quote(assignment));
    const std::string name = assignment.substr(0, equals);
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      fail("sharding.tables: there is no table {}{}", quote(name), suggestion(name, names));
    if (!given.insert(name).second) fail("sharding.tables names {} twice", quote(name));
    try {
      options.table_kinds[found - names.begin()] =
          config::Codec<ShardingKind>::decode(assignment.substr(equals + 1));
    } catch (const ValueError& error) {
      fail("sharding.tables: {}", error.what());
    }
  }
  return options;
}

}  // namespace holdall::detail
