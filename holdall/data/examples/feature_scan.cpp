#include "holdall/data/examples/feature_scan.h"

#include <algorithm>
#include <utility>

#include "holdall/data/examples/feature_reader.h"

namespace holdall::detail {

void read_with_shards(const Encoder& encoder, const Ranks& ranks, std::span<ScannedBlock> blocks,
                      Depth depth) {
  std::vector<const VocabularyShard*> shards;
  shards.reserve(encoder.tables.size());
  for (const TableCoding& table : encoder.tables) shards.push_back(table.shard ? &*table.shard : nullptr);

  std::vector<KeyQueries> queries(blocks.size());
  Mask must_read(blocks.size(), 1);
  while (true) {
    ranks.together("read_features()", [&] {
      parallel_for(std::ssize(blocks), [&](std::size_t i) {
        if (must_read[i] != 0)
          blocks[i].features =
              read_features(encoder, blocks[i].source, blocks[i].columns, depth, &queries[i]);
      });
    });
    if (!encoder.has_shards()) return;
    Lists<std::uint64_t> asked(shards.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      must_read[i] = queries[i].open.empty() ? 0 : 1;
      for (const auto& [table, key] : queries[i].open) asked[table].push_back(key);
    }
    if (ranks.max(std::ranges::count(must_read, 1)) == 0) break;
    const Lists<std::uint32_t> rows = look_up_rows(ranks, shards, asked);
    std::vector<std::size_t> taken(shards.size());
    for (KeyQueries& its : queries) {
      for (const KeyQueries::Question& question : std::exchange(its.open, {}))
        its.answer(question, rows[question.first][taken[question.first]++] != 0);
    }
  }

  const auto for_each_sharded = [&](const auto& visit) {
    for (ScannedBlock& block : blocks) {
      for (std::size_t index = 0; index < block.features.features.size(); ++index) {
        if (const int table = encoder.features[index].table; shards[table] != nullptr)
          visit(table, block.features.features[index]);
      }
    }
  };
  Lists<std::uint64_t> keys(shards.size());
  for_each_sharded([&](int table, const FeatureValues& values) {
    keys[table].insert(keys[table].end(), values.keys.begin(), values.keys.end());
  });
  const Lists<std::uint32_t> rows = look_up_rows(ranks, shards, keys);
  std::vector<std::span<const std::uint32_t>> rest(rows.begin(), rows.end());
  for_each_sharded([&](int table, FeatureValues& values) {
    values.rows.assign(rest[table].begin(), rest[table].begin() + std::ssize(values.keys));
    rest[table] = rest[table].subspan(values.keys.size());
  });
}

}  // namespace holdall::detail
