// Internal: how each kind of operator reaches the bytes of its shards.
#pragma once

#include "holdall/embedding/table_chunks.h"

namespace holdall::detail {

/// TableChunks has checked the arguments.
class ShardAccess {
 public:
  virtual ~ShardAccess() = default;

  virtual std::span<const std::byte> read(const Chunk& chunk, std::size_t row_bytes,
                                          std::vector<std::byte>& buffer) const = 0;
  virtual void write(const Chunk& chunk, std::size_t row_bytes, std::span<const std::byte> bytes) const = 0;
  virtual void change(const Chunk& chunk, std::size_t row_bytes,
                      const std::function<void(std::span<std::byte>)>& edit) const = 0;

  std::vector<Shard> shards;
};

/// For shards in this process's memory.
std::shared_ptr<const ShardAccess> access_to(std::vector<HeldShard> held);

/// Empty for an array that the optimizer does not have.
std::span<std::byte> bytes_of(const TableMemory& memory, TableArray array);

}  // namespace holdall::detail
