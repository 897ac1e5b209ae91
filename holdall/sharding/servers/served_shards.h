// Internal: one server's rows of a set of tables. One thread at a time may use it.
#pragma once

#include <filesystem>

#include "holdall/sharding/servers/protocol.h"
#include "holdall/sharding/shard_arrays.h"
#include "holdall/sharding/shard_holder.h"

namespace holdall::detail {

class ServedShards {
 public:
  ServedShards(TablesSpec its_spec, int its_server);

  /// Throws ValueError unless `words` is a list of rows that it has, followed by a gradient if asked for.
  /// Returns the floats in those rows.
  std::size_t check(std::span<const std::uint32_t> words, bool has_gradient) const;
  rpc::Array gather(std::span<const std::uint32_t> rows) const;
  /// Update number `step`, from the sum of the gradients.
  void update(std::span<const std::span<const std::uint32_t>> gradients, const Optimizer& settings);

  /// The weights of consecutive rows of its part of a table.
  rpc::Array read(std::size_t table, std::size_t first_row, std::size_t rows) const;
  void write(std::size_t table, std::size_t first_row, std::span<const float> values);
  /// Within one array of its part of a table.
  std::span<std::byte> bytes(std::size_t table, TableArray array, std::size_t first, std::size_t count) const;
  std::size_t memory_bytes() const { return holder_.memory_bytes(); }

  /// The files are those of a sharded model's rank.
  void save(const std::filesystem::path& folder);
  /// With `only_verifies` it reads the files, and changes nothing.
  void load(const std::filesystem::path& folder, bool only_verifies);

  /// A copy in a file without a name, which lasts until the next one. An empty folder is the system's.
  void take_snapshot(const std::filesystem::path& folder);
  void restore_snapshot(bool with_state);

  const TablesSpec spec;
  const int server;
  std::int64_t step = 0;

 private:
  const TableView& view_of(std::size_t table, std::size_t first_row, std::size_t rows) const;
  std::vector<Tensor> tensors(bool of_state);

  /// It has shapes and no memory.
  LocalOperator whole_;
  ShardHolder holder_;
  JoinedRequests joined_;
  std::unique_ptr<File> snapshot_;
  std::int64_t snapshot_step_ = 0;
};

}  // namespace holdall::detail
