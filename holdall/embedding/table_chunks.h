// Reading and writing an operator's weights and optimizer state a few rows at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <functional>
#include "holdall/embedding/optimizer.h"
#include "holdall/embedding/table.h"

namespace holdall {

namespace detail {
class ShardAccess;
}

/// A table's weights, or one of its optimizer's arrays.
enum class TableArray : std::uint8_t { weights, momentum1, momentum2 };

/// Consecutive rows of one array of a shard.
struct Chunk {
  /// A position in `TableChunks::shards`.
  std::size_t shard = 0;
  TableArray array = TableArray::weights;
  /// Counted within the shard.
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
};

/// From `EmbeddingOperator::chunks`. It is valid until the operator's next pass. Rows go as they are stored:
/// weights in the table's precision, and state as floats.
class TableChunks {
 public:
  TableChunks(std::span<const Table> tables, OptimizerKind optimizer,
              std::shared_ptr<const detail::ShardAccess> access);

  /// Those that this process holds, or for remote tables those of every server.
  const std::vector<Shard>& shards() const;
  /// 0 for an array that the optimizer does not have.
  std::size_t row_bytes(std::size_t shard, TableArray array) const;
  /// The whole of one array, in chunks of about a megabyte.
  std::vector<Chunk> cut(std::size_t shard, TableArray array) const;

  /// The result lies in the table's own memory, or else in `buffer`.
  std::span<const std::byte> read(const Chunk& chunk, std::vector<std::byte>& buffer) const;
  void write(const Chunk& chunk, std::span<const std::byte> bytes) const;
  /// Lets `edit` change some of the chunk's bytes. Where they lie in this process, it copies nothing.
  void change(const Chunk& chunk, const std::function<void(std::span<std::byte>)>& edit) const;

 private:
  std::size_t checked_row_bytes(const Chunk& chunk) const;

  std::span<const Table> tables_;
  OptimizerKind optimizer_;
  std::shared_ptr<const detail::ShardAccess> access_;
};

}  // namespace holdall
