// Internal: reading a model's tables where they lie, in its memory or in its files, however they were cut.
#pragma once

#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/embedding/quantized_tables.h"
#include "holdall/io/mapped_file.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

struct InferenceModel;

struct StoredRows {
  Shard shard;
  RowFormat format = RowFormat::fp32;
  std::span<const std::byte> bytes;
};

TensorInfo weight_tensor(const std::string& table, RowFormat format, const Shard& shard);

class MappedTables {
 public:
  /// With `copies`, the rows are read into the process's own memory, where no write to the files harms them.
  explicit MappedTables(bool copies) : copies_(copies) {}

  /// Maps the file, and verifies these shards of it. `formats` is by table.
  void add(const SafetensorsReader& reader, std::span<const Shard> shards, std::span<const Table> tables,
           std::span<const RowFormat> formats);

  const std::vector<StoredRows>& rows() const { return rows_; }
  /// Throws if a file that is mapped was written to.
  void check_unchanged() const;

 private:
  bool copies_;
  std::vector<Memory> copied_;
  std::vector<MappedFile> files_;
  std::vector<StoredRows> rows_;
};

/// Throws for a model whose tables are in the memory of several ranks.
std::vector<StoredRows> stored_rows_of(InferenceModel& model, std::size_t table);

/// Whole rows from `first_row` on, out of all parts of one table.
void read_stored_rows(std::span<const StoredRows> parts, std::int64_t dim, std::int64_t first_row,
                      std::span<float> values);

}  // namespace holdall::detail
