#include "holdall/model/inference/stored_rows.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {

TensorInfo weight_tensor(const std::string& table, RowFormat format, const Shard& shard) {
  if (!is_integer(format))
    return shard_arrays(table, static_cast<Precision>(format), {}, shard, false).front().info;
  return {table_tensor(table, "weight"),
          "U8",
          {shard.rows, static_cast<std::int64_t>(row_bytes(format, shard.columns))}};
}

void MappedTables::add(const SafetensorsReader& reader, std::span<const Shard> shards,
                       std::span<const Table> tables, std::span<const RowFormat> formats) {
  if (!copies_) files_.emplace_back(reader.file().duplicate());
  for (const Shard& shard : shards) {
    const RowFormat format = formats[shard.table];
    const std::size_t bytes = shard.rows * row_bytes(format, shard.columns);
    const TensorInfo tensor = weight_tensor(tables[shard.table].name, format, shard);
    if (copies_) {
      const std::span<std::byte> copy(copied_.emplace_back(bytes).data(), bytes);
      reader.read({tensor, copy});
      rows_.push_back({shard, format, copy});
      continue;
    }
    const MappedFile& file = files_.back();
    const std::uint64_t offset = reader.verified_offset(tensor, bytes);
    if (offset + bytes > file.bytes().size()) fail("{} changed while it was opened", file.name());
    rows_.push_back({shard, format, file.bytes().subspan(offset, bytes)});
  }
}

void MappedTables::check_unchanged() const {
  const auto changed = std::ranges::find_if(files_, &MappedFile::was_written_to);
  if (changed != files_.end())
    fail<Error>(
        "{} was overwritten while it was in use; load the model again, and replace such files by renaming",
        changed->name());
}

std::vector<StoredRows> stored_rows_of(InferenceModel& model, std::size_t table) {
  std::vector<StoredRows> rows;
  if (model.mapped) {
    model.mapped->check_unchanged();
    rows = model.mapped->rows();
  } else if (model.group.size() > 1) {
    fail("this model lies on several ranks; save it, and use that folder in one process");
  } else {
    const TableChunks chunks = model.tables.chunks();
    const Shard& whole = chunks.shards().at(table);
    // Tables that one process holds are read where they lie.
    std::vector<std::byte> unused;
    rows.push_back({whole, row_format_of(model.options.precision),
                    chunks.read({.shard = table, .rows = whole.rows}, unused)});
  }
  std::erase_if(rows, [&](const StoredRows& its) { return its.shard.table != table; });
  return rows;
}

void read_stored_rows(std::span<const StoredRows> parts, std::int64_t dim, std::int64_t first_row,
                      std::span<float> values) {
  std::vector<float> decoded;
  for (const auto& [shard, format, bytes] : parts) {
    const auto rows_before = [&own = shard](std::int64_t row) {
      return (row - own.first_row + own.row_step - 1) / own.row_step;
    };
    const std::int64_t first = rows_before(first_row);
    const std::int64_t count = rows_before(first_row + std::ssize(values) / dim) - first;
    const std::size_t size = row_bytes(format, shard.columns);
    decoded.resize(count * shard.columns);
    dequantize_rows(bytes.subspan(first * size, count * size), shard.columns, format, decoded);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = shard.first_row + (first + i) * shard.row_step - first_row;
      std::copy_n(&decoded[i * shard.columns], shard.columns, &values[row * dim + shard.first_column]);
    }
  }
}

}  // namespace holdall::detail
