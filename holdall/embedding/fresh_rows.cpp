#include "holdall/embedding/fresh_rows.h"

#include <algorithm>
#include <array>

#include "holdall/base/random.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

void start_row(const HeldShard& shard, Precision precision, std::int64_t row, std::uint64_t seed,
               std::uint64_t key, float bound) {
  if (row % shard.row_step != shard.first_row) return;
  const std::int64_t own_row = row / shard.row_step;
  const TableView view{.weights = shard.memory.weights.data(), .precision = precision};
  const std::uint64_t row_bits = random_bits(seed, 'k', shard.table, key);
  std::array<float, 32> values{};
  for (std::int64_t first = 0; first < shard.columns; first += std::ssize(values)) {
    const std::int64_t count = std::min(std::ssize(values), shard.columns - first);
    for (std::int64_t i = 0; i < count; ++i)
      values[i] = first_weight(add_coordinate(row_bits, shard.first_column + first + i), bound);
    view.write(own_row * shard.columns + first, std::span(values).first(count));
  }
  for (const std::span<float> state : shard.memory.state) {
    const std::size_t floats = state.size() / shard.rows;
    std::ranges::fill(state.subspan(own_row * floats, floats), 0.0F);
  }
}

}  // namespace holdall::detail
