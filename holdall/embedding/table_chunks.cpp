#include "holdall/embedding/table_chunks.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/embedding/shard_access.h"
#include "holdall/embedding/table_storage.h"

namespace holdall {
namespace detail {
namespace {

class HeldAccess final : public ShardAccess {
 public:
  explicit HeldAccess(std::vector<HeldShard> held) : held_(std::move(held)) {
    shards.assign(held_.begin(), held_.end());
  }

  std::span<const std::byte> read(const Chunk& chunk, std::size_t row_bytes,
                                  std::vector<std::byte>&) const override {
    return place_of(chunk, row_bytes);
  }

  void write(const Chunk& chunk, std::size_t row_bytes, std::span<const std::byte> bytes) const override {
    std::ranges::copy(bytes, place_of(chunk, row_bytes).begin());
  }

  void change(const Chunk& chunk, std::size_t row_bytes,
              const std::function<void(std::span<std::byte>)>& edit) const override {
    edit(place_of(chunk, row_bytes));
  }

 private:
  std::span<std::byte> place_of(const Chunk& chunk, std::size_t row_bytes) const {
    return bytes_of(held_[chunk.shard].memory, chunk.array)
        .subspan(chunk.first_row * row_bytes, chunk.rows * row_bytes);
  }

  std::vector<HeldShard> held_;
};

}  // namespace

std::shared_ptr<const ShardAccess> access_to(std::vector<HeldShard> held) {
  return std::make_shared<HeldAccess>(std::move(held));
}

std::span<std::byte> bytes_of(const TableMemory& memory, TableArray array) {
  if (array == TableArray::weights) return memory.weights;
  const std::size_t slot = static_cast<std::size_t>(array) - 1;
  return slot < memory.state.size() ? std::as_writable_bytes(memory.state[slot]) : std::span<std::byte>();
}

}  // namespace detail

TableChunks::TableChunks(std::span<const Table> tables, OptimizerKind optimizer,
                         std::shared_ptr<const detail::ShardAccess> access)
    : tables_(tables), optimizer_(optimizer), access_(std::move(access)) {}

const std::vector<Shard>& TableChunks::shards() const { return access_->shards; }

std::size_t TableChunks::row_bytes(std::size_t shard, TableArray array) const {
  if (shard >= shards().size())
    detail::fail<IndexError>("there is no shard {}, as there are {}", shard, shards().size());
  const Shard& its = shards()[shard];
  if (array == TableArray::weights) return its.columns * bytes_per_value(tables_[its.table].precision);
  return detail::state_dims(optimizer_, its.columns).at(static_cast<std::size_t>(array) - 1) * sizeof(float);
}

std::vector<Chunk> TableChunks::cut(std::size_t shard, TableArray array) const {
  const auto bytes = static_cast<std::int64_t>(row_bytes(shard, array));
  if (bytes == 0) return {};
  const std::int64_t each = std::max<std::int64_t>((1 << 20) / bytes, 1);
  const std::int64_t rows = shards()[shard].rows;
  std::vector<Chunk> chunks;
  for (std::int64_t first = 0; first < rows; first += each)
    chunks.push_back({shard, array, first, std::min(each, rows - first)});
  return chunks;
}

std::size_t TableChunks::checked_row_bytes(const Chunk& chunk) const {
  const std::size_t bytes = row_bytes(chunk.shard, chunk.array);
  if (bytes == 0) detail::fail("the optimizer {} has no such array", name_of(optimizer_));
  const std::int64_t rows = shards()[chunk.shard].rows;
  if (chunk.first_row < 0 || chunk.rows < 0 || chunk.rows > rows - chunk.first_row)
    detail::fail<IndexError>("{} rows from row {} on are not within a shard of {}", chunk.rows,
                             chunk.first_row, rows);
  return bytes;
}

std::span<const std::byte> TableChunks::read(const Chunk& chunk, std::vector<std::byte>& buffer) const {
  return access_->read(chunk, checked_row_bytes(chunk), buffer);
}

void TableChunks::write(const Chunk& chunk, std::span<const std::byte> bytes) const {
  const std::size_t size = checked_row_bytes(chunk);
  if (bytes.size() != chunk.rows * size)
    detail::fail("{} rows take {} bytes, and {} were given", chunk.rows, chunk.rows * size, bytes.size());
  access_->write(chunk, size, bytes);
}

void TableChunks::change(const Chunk& chunk, const std::function<void(std::span<std::byte>)>& edit) const {
  access_->change(chunk, checked_row_bytes(chunk), edit);
}

}  // namespace holdall
