#include "holdall/embedding/fresh_rows.h"

#include <algorithm>
#include <array>

#include "holdall/base/random.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

void start_rows(const HeldShard& shard, Precision precision, std::span<const FreshRow> rows,
                std::uint64_t seed, float bound) {
  constexpr std::size_t kRowsAhead = 8;
  const TableView view{.weights = shard.memory.weights.data(), .precision = precision};
  const std::size_t row_bytes = shard.columns * bytes_per_value(precision);
  const std::uint64_t table_bits = random_bits(seed, 'k', shard.table);
  const auto step = static_cast<std::int32_t>(shard.row_step);
  std::array<std::size_t, 2> state_dims{};
  std::ranges::transform(shard.memory.state, state_dims.begin(),
                         [&](std::span<float> state) { return state.size() / shard.rows; });
  std::vector<float> values(rows.empty() ? 0 : shard.columns);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t later = rows[std::min(i + kRowsAhead, rows.size() - 1)].row / step;
    for (std::size_t byte = 0; byte < row_bytes; byte += kCacheLine)
      prefetch_line(view.weights + later * row_bytes + byte);
    if (rows[i].row % step != shard.first_row) continue;
    const std::size_t own_row = rows[i].row / step;
    const std::uint64_t row_bits = add_coordinate(table_bits, rows[i].key);
    for (std::int64_t column = 0; column < shard.columns; ++column)
      values[column] = first_weight(add_coordinate(row_bits, shard.first_column + column), bound);
    view.write(own_row * shard.columns, values);
    for (std::size_t slot = 0; slot < shard.memory.state.size(); ++slot) {
      float* const state = shard.memory.state[slot].data();
      prefetch_line(state + later * state_dims[slot]);
      std::fill_n(state + own_row * state_dims[slot], state_dims[slot], 0.0F);
    }
  }
}

}  // namespace holdall::detail
