#include "holdall/model/storage/stored_tensors.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {
namespace {

void add_dense_tensors(const NetworkLayout& layout, std::span<float> flat, const std::string& suffix,
                       std::vector<Tensor>& tensors) {
  for (const ParameterBlock& block : layout.blocks) {
    tensors.push_back({{"dense." + block.name + suffix,
                        "F32",
                        {static_cast<std::int64_t>(block.rows), static_cast<std::int64_t>(block.columns)}},
                       std::as_writable_bytes(flat.subspan(block.offset, block.rows * block.columns))});
  }
}

std::vector<ShardArray> arrays_of(const EmbeddingOperator& tables, const Shard& shard, bool of_state) {
  const Table& table = tables.tables()[shard.table];
  return shard_arrays(table.name, table.precision, tables.optimizer().kind, shard, of_state);
}

// Positions in `chunks.shards()`.
std::map<std::size_t, std::vector<std::size_t>> shards_by_table(const TableChunks& chunks) {
  std::map<std::size_t, std::vector<std::size_t>> by_table;
  for (std::size_t index = 0; index < chunks.shards().size(); ++index)
    by_table[chunks.shards()[index].table].push_back(index);
  return by_table;
}

// The first column that two shards have in common, and the end of those.
std::pair<std::int64_t, std::int64_t> common_columns(const Shard& first, const Shard& second) {
  return {std::max(first.first_column, second.first_column),
          std::min(first.first_column + first.columns, second.first_column + second.columns)};
}

bool may_overlap(const Shard& first, const Shard& second) {
  const auto [begin, end] = common_columns(first, second);
  return begin < end && (first.first_row - second.first_row) % std::gcd(first.row_step, second.row_step) == 0;
}

// `bytes` has whole rows of `stored`, from its `first_row` on.
void copy_overlap(const ShardArray& array, Shard stored, std::int64_t first_row,
                  std::span<const std::byte> bytes, const TableChunks& chunks, std::size_t index) {
  Shard held = chunks.shards()[index];
  if (!array.has_columns) stored.columns = held.columns = 1;
  const std::size_t row_bytes = stored.columns * array.value_bytes;
  const auto rows = static_cast<std::int64_t>(bytes.size() / row_bytes);
  if (rows == 0) return;
  if (held.first_row == stored.first_row && held.row_step == stored.row_step &&
      held.first_column == stored.first_column && held.columns == stored.columns)
    return chunks.write({index, array.array, first_row, rows}, bytes);

  const auto row_at = [&](std::int64_t i) { return stored.first_row + (first_row + i) * stored.row_step; };
  const auto held_before = [&](std::int64_t row) {
    return (row - held.first_row + held.row_step - 1) / held.row_step;
  };
  const std::int64_t first_held = held_before(row_at(0));
  const auto [begin, end] = common_columns(stored, held);
  const std::size_t copied_bytes = (end - begin) * array.value_bytes;
  const std::size_t from = (begin - stored.first_column) * array.value_bytes;
  const std::size_t to = (begin - held.first_column) * array.value_bytes;
  const auto edit = [&](std::span<std::byte> target) {
    for (std::int64_t i = 0; i < rows; ++i) {
      if (row_at(i) % held.row_step != held.first_row) continue;
      std::memcpy(&target[(row_at(i) / held.row_step - first_held) * held.columns * array.value_bytes + to],
                  &bytes[i * row_bytes + from], copied_bytes);
    }
  };
  chunks.change({index, array.array, first_held, held_before(row_at(rows - 1) + 1) - first_held}, edit);
}

}  // namespace

std::vector<Tensor> dense_tensors(const NetworkLayout& layout, std::span<float> parameters) {
  std::vector<Tensor> tensors;
  add_dense_tensors(layout, parameters, "", tensors);
  return tensors;
}

std::vector<Tensor> dense_tensors(const NetworkLayout& layout, const DenseAdam& optimizer) {
  std::vector<Tensor> tensors;
  for (std::size_t slot = 0; slot < kStateNames.size(); ++slot)
    add_dense_tensors(layout, optimizer.moments[slot].span(), std::string(".") + kStateNames[slot], tensors);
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

std::vector<StreamedTensor> shard_tensors(EmbeddingOperator& tables, std::span<const Shard> shards,
                                          bool of_state) {
  const TableChunks chunks = tables.chunks();
  const auto by_table = shards_by_table(chunks);
  std::vector<StreamedTensor> tensors;
  for (const Shard& shard : shards) {
    const std::size_t index = *std::ranges::find_if(
        by_table.at(shard.table), [&](std::size_t its) { return chunks.shards()[its] == shard; });
    for (const ShardArray& array : arrays_of(tables, shard, of_state)) {
      const std::size_t row_bytes = chunks.row_bytes(index, array.array);
      const auto next = [chunks, row_bytes, pieces = chunks.cut(index, array.array)](
                            std::size_t done, std::vector<std::byte>& buffer) {
        return chunks.read(pieces[done / row_bytes / pieces.front().rows], buffer);
      };
      tensors.emplace_back(array.info, shard.rows * row_bytes, next);
    }
  }
  return tensors;
}

void read_shards(const std::function<SafetensorsReader()>& open, std::span<const Shard> stored,
                 EmbeddingOperator& tables, bool of_state) {
  const TableChunks chunks = tables.chunks();
  auto by_table = shards_by_table(chunks);
  std::optional<SafetensorsReader> reader;
  for (const Shard& shard : stored) {
    std::vector<std::size_t> targets = by_table[shard.table];
    std::erase_if(targets, [&](std::size_t index) { return !may_overlap(shard, chunks.shards()[index]); });
    if (targets.empty()) continue;
    if (!reader) reader = open();
    for (const ShardArray& array : arrays_of(tables, shard, of_state)) {
      reader->read_rows(array.info, (array.has_columns ? shard.columns : 1) * array.value_bytes,
                        [&](std::int64_t first_row, std::span<const std::byte> bytes) {
                          for (const std::size_t index : targets)
                            copy_overlap(array, shard, first_row, bytes, chunks, index);
                        });
    }
  }
}

}  // namespace holdall::detail
