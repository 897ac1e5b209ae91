#include "holdall/model/storage/stored_tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {
namespace {

std::vector<ShardArray> arrays_of(const ModelState& model, const Shard& shard, bool of_state) {
  const Table& table = model.tables.tables()[shard.table];
  return shard_arrays(table.name, table.precision, model.tables.optimizer().kind, shard, of_state);
}

// A rank holds at most one shard of a table.
std::map<std::size_t, HeldShard> held_by_table(ModelState& model) {
  std::map<std::size_t, HeldShard> held;
  for (HeldShard& shard : model.tables.shards()) held[shard.table] = std::move(shard);
  return held;
}

// The first column that two shards have in common, and the end of those.
std::pair<std::int64_t, std::int64_t> common_columns(const Shard& first, const Shard& second) {
  return {std::max(first.first_column, second.first_column),
          std::min(first.first_column + first.columns, second.first_column + second.columns)};
}

void read_overlap(const SafetensorsReader& reader, const ShardArray& array, Shard stored, Shard held,
                  std::span<std::byte> target) {
  if (!array.has_columns) stored.columns = held.columns = 1;
  const auto [first, end] = common_columns(stored, held);
  const std::size_t row_bytes = stored.columns * array.value_bytes;
  const std::size_t copied_bytes = (end - first) * array.value_bytes;
  const std::size_t from = (first - stored.first_column) * array.value_bytes;
  const std::size_t to = (first - held.first_column) * array.value_bytes;
  reader.read_rows(array.info, row_bytes, [&](std::int64_t first_row, std::span<const std::byte> bytes) {
    for (std::int64_t i = 0; i < static_cast<std::int64_t>(bytes.size() / row_bytes); ++i) {
      const std::int64_t row = stored.first_row + (first_row + i) * stored.row_step;
      if (row % held.row_step != held.first_row) continue;
      std::memcpy(&target[row / held.row_step * held.columns * array.value_bytes + to],
                  &bytes[i * row_bytes + from], copied_bytes);
    }
  });
}

}  // namespace

std::vector<Tensor> dense_tensors(ModelState& model, bool of_state) {
  std::vector<Tensor> tensors;
  for (const ParameterBlock& block : model.network.layout().blocks) {
    const auto add = [&](const std::string& suffix, const Scratch<float>& flat) {
      tensors.push_back(
          {{"dense." + block.name + suffix,
            "F32",
            {static_cast<std::int64_t>(block.rows), static_cast<std::int64_t>(block.columns)}},
           std::as_writable_bytes(flat.span().subspan(block.offset, block.rows * block.columns))});
    };
    if (!of_state) add("", model.parameters);
    for (std::size_t slot = 0; of_state && model.dense_optimizer && slot < kStateNames.size(); ++slot)
      add(std::string(".") + kStateNames[slot], model.dense_optimizer->moments[slot]);
  }
  return tensors;
}

std::vector<Tensor> shard_tensors(ModelState& model, bool of_state) {
  const std::map<std::size_t, HeldShard> held = held_by_table(model);
  std::vector<Tensor> tensors;
  for (const Shard& shard : stored_shards(model.tables.tables(), model.placements, model.group.rank())) {
    const std::vector<ShardArray> arrays = arrays_of(model, shard, of_state);
    for (std::size_t array = 0; array < arrays.size(); ++array)
      tensors.push_back({arrays[array].info, array_bytes(held.at(shard.table), of_state, array)});
  }
  return tensors;
}

std::vector<Shard> stored_shards(std::span<const Table> tables, std::span<const Placement> placements,
                                 int rank) {
  const Placement whole;
  std::vector<Shard> shards;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const bool is_whole = placements.empty() || placements[table].kind == ShardingKind::replicated;
    const Placement& placement = is_whole ? whole : placements[table];
    const auto part = std::ranges::find(placement.ranks, rank);
    if (part != placement.ranks.end())
      shards.push_back(shards_of(tables[table], table, placement)[part - placement.ranks.begin()]);
  }
  return shards;
}

std::vector<Shard> needed_shards(ModelState& model, std::vector<Shard> stored) {
  const std::map<std::size_t, HeldShard> held = held_by_table(model);
  std::erase_if(stored, [&](const Shard& shard) {
    const auto own = held.find(shard.table);
    if (own == held.end()) return true;
    const auto [first, end] = common_columns(shard, own->second);
    return first >= end ||
           (shard.first_row - own->second.first_row) % std::gcd(shard.row_step, own->second.row_step) != 0;
  });
  return stored;
}

void read_shards(const SafetensorsReader& reader, std::span<const Shard> needed, ModelState& model,
                 bool of_state) {
  const std::map<std::size_t, HeldShard> held = held_by_table(model);
  for (const Shard& shard : needed) {
    const HeldShard& own = held.at(shard.table);
    const std::vector<ShardArray> arrays = arrays_of(model, shard, of_state);
    for (std::size_t array = 0; array < arrays.size(); ++array) {
      const std::span<std::byte> target = array_bytes(own, of_state, array);
      if (shard == own) {
        reader.read({arrays[array].info, target});
      } else {
        read_overlap(reader, arrays[array], shard, own, target);
      }
    }
  }
}

}  // namespace holdall::detail
