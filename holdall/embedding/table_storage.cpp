#include "holdall/embedding/table_storage.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/round_up.h"
#include "holdall/base/text.h"
#include "holdall/embedding/fresh_rows.h"

namespace holdall::detail {
namespace {

void validate_rows(const Table& table, const std::string& label, std::int64_t fewest) {
  if (table.rows < fewest || table.rows > kMaxTableRows) {
    fail("{} has {} rows; it needs from 1 to {}", label, table.rows, kMaxTableRows);
  }
}

void validate(const Table& table, const std::string& label) {
  // A borrowed table may be empty, as a small table's shard can be.
  validate_rows(table, label, 0);
  if (table.dim < 1 || table.dim > kMaxTableDim) {
    fail("{} has dim {}; it needs from 1 to {}", label, table.dim, kMaxTableDim);
  }
  if (!std::isfinite(table.init_bound) || table.init_bound < 0) {
    fail("{} has init_bound {}; it needs a finite one of at least 0", label, table.init_bound);
  }
  if (table.precision == Precision::fp16 && std::isinf(fp16_to_float(float_to_fp16(table.init_bound)))) {
    fail("{} has init_bound {}, which fp16 cannot hold", label, table.init_bound);
  }
}

std::size_t whole_lines(std::size_t bytes) { return round_up(bytes, kCacheLine); }

std::size_t bytes_of(const TableView& view) {
  std::size_t bytes = whole_lines(view.rows * view.row_bytes());
  for (const std::size_t dim : view.state_dim) bytes += whole_lines(view.rows * dim * sizeof(float));
  return bytes;
}

void check_fit(const TableMemory& memory, const TableView& view, const std::string& label) {
  if (memory.weights.size() != view.rows * view.row_bytes()) {
    fail("{} needs {} bytes of weights, not {}", label, view.rows * view.row_bytes(), memory.weights.size());
  }
  if (reinterpret_cast<std::uintptr_t>(memory.weights.data()) % bytes_per_value(view.precision) != 0) {
    fail("the weights of {} are not aligned to the size of one value", label);
  }
  const std::size_t arrays = view.state_dim.size() - std::ranges::count(view.state_dim, 0);
  if (memory.state.size() != arrays) {
    fail("{} needs {} arrays of optimizer state, not {}", label, arrays, memory.state.size());
  }
  for (std::size_t slot = 0; slot < arrays; ++slot) {
    if (memory.state[slot].size() != view.rows * view.state_dim[slot]) {
      fail("{} needs {} floats in optimizer state {}, not {}", label, view.rows * view.state_dim[slot], slot,
           memory.state[slot].size());
    }
  }
}

void initialise(const TableView& view, std::int64_t whole_dim, float bound, std::uint64_t seed) {
  constexpr std::int64_t kValuesPerTask = 1 << 19;
  const Shard& place = view.place;
  const std::uint64_t key = random_bits(seed, place.table);
  // A run of values has consecutive positions in the whole table.
  const bool is_one_run = place.row_step == 1 && place.columns == whole_dim;
  parallel_ranges(place.rows * place.columns, kValuesPerTask, [&](std::int64_t begin, std::int64_t end) {
    std::array<float, 1024> values{};
    for (std::int64_t first = begin, count = 0; first < end; first += count) {
      const std::int64_t column = first % place.columns;
      const std::int64_t row = place.first_row + first / place.columns * place.row_step;
      const std::int64_t position = row * whole_dim + place.first_column + column;
      count = std::min({std::ssize(values), end - first, is_one_run ? end : place.columns - column});
      for (std::int64_t i = 0; i < count; ++i)
        values[i] = first_weight(mix64(key + (position + i) * kGoldenGamma), bound);
      view.write(first, std::span(values).first(count));
    }
  });
}

}  // namespace

void TableView::read(std::size_t first_value, std::span<float> values) const {
  if (precision == Precision::fp32) {
    std::copy_n(reinterpret_cast<const float*>(weights) + first_value, values.size(), values.begin());
    return;
  }
  const std::span bits(reinterpret_cast<const std::uint16_t*>(weights) + first_value, values.size());
  std::ranges::transform(bits, values.begin(), precision == Precision::fp16 ? fp16_to_float : bf16_to_float);
}

void TableView::write(std::size_t first_value, std::span<const float> values) const {
  if (precision == Precision::fp32) {
    // The values may be other rows of this table.
    if (!values.empty())
      std::memmove(weights + first_value * sizeof(float), values.data(), values.size_bytes());
    return;
  }
  std::ranges::transform(values, reinterpret_cast<std::uint16_t*>(weights) + first_value, [&](float value) {
    return precision == Precision::fp16 ? float_to_fp16(value) : float_to_bf16(value);
  });
}

bool TableView::overlaps(std::span<const float> values) const {
  const auto first = reinterpret_cast<std::uintptr_t>(values.data());
  const auto meets = [&](const void* array, std::size_t bytes) {
    const auto start = reinterpret_cast<std::uintptr_t>(array);
    return std::max(first, start) < std::min(first + values.size_bytes(), start + bytes);
  };
  return meets(weights, rows * row_bytes()) || meets(state[0], rows * state_dim[0] * sizeof(float)) ||
         meets(state[1], rows * state_dim[1] * sizeof(float));
}

TableMemory memory_of(const TableView& view) {
  TableMemory memory{.weights = {view.weights, view.rows * view.row_bytes()}};
  for (std::size_t slot = 0; slot < view.state.size(); ++slot) {
    if (view.state_dim[slot] != 0)
      memory.state.emplace_back(view.state[slot], view.rows * view.state_dim[slot]);
  }
  return memory;
}

std::string table_label(std::span<const Table> tables, std::size_t index) {
  return "table " + (tables[index].name.empty() ? std::to_string(index) : quote(tables[index].name));
}

TableStorage::TableStorage(std::span<const Table> tables, OptimizerKind optimizer) {
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const Table& table = tables[index];
    validate(table, table_label(tables, index));
    TableView& view = views_.emplace_back();
    view.rows = table.rows;
    view.dim = table.dim;
    view.precision = table.precision;
    view.state_dim = state_dims(optimizer, view.dim);
    view.place = {.table = index, .rows = table.rows, .columns = table.dim};
    whole_dims_.push_back(table.dim);
  }
}

void TableStorage::set_places(std::span<const Shard> places, std::span<const Table> wholes) {
  for (std::size_t index = 0; index < views_.size(); ++index) {
    views_[index].place = places[index];
    whole_dims_[index] = wholes[places[index].table].dim;
  }
}

void TableStorage::allocate(std::span<const Table> tables, std::uint64_t seed) {
  // The kernel would grant more than there is, and kill the process once it was used.
  const std::size_t limit = memory_limit();
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    validate_rows(tables[index], table_label(tables, index), 1);
    bytes += bytes_of(views_[index]);
    if (bytes > limit) {
      fail("the tables up to {} need {} with their optimizer state, and this process may use {}",
           table_label(tables, index), format_bytes(bytes), format_bytes(limit));
    }
  }
  memory_ = Memory(bytes);
  has_memory_ = true;
  std::byte* next = memory_.data();
  for (std::size_t index = 0; index < tables.size(); ++index) {
    TableView& view = views_[index];
    view.weights = next;
    next += whole_lines(view.rows * view.row_bytes());
    for (std::size_t slot = 0; slot < view.state.size(); ++slot) {
      view.state[slot] = reinterpret_cast<float*>(next);
      next += whole_lines(view.rows * view.state_dim[slot] * sizeof(float));
    }
    if (tables[index].init_bound > 0) initialise(view, whole_dims_[index], tables[index].init_bound, seed);
  }
}

void TableStorage::borrow(std::span<const Table> tables, std::span<const TableMemory> memory) {
  if (memory_.size() != 0)
    fail("this operator has its own memory; make one `without_memory` to lend it yours");
  if (memory.size() != tables.size())
    fail("there is memory for {} of {} tables", memory.size(), tables.size());
  for (std::size_t index = 0; index < tables.size(); ++index) {
    check_fit(memory[index], views_[index], table_label(tables, index));
  }
  has_memory_ = true;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    views_[index].weights = memory[index].weights.data();
    std::ranges::transform(memory[index].state, views_[index].state.begin(),
                           [](auto array) { return array.data(); });
  }
}

const std::vector<TableView>& TableStorage::views() const {
  if (!has_memory_) fail("the tables have no memory yet; call `borrow` first");
  return views_;
}

std::vector<HeldShard> TableStorage::shards() const {
  std::vector<HeldShard> held;
  for (const TableView& view : views()) held.push_back({view.place, memory_of(view)});
  return held;
}

std::size_t TableStorage::bytes() const {
  std::size_t bytes = 0;
  for (const TableView& view : views_) bytes += bytes_of(view);
  return bytes;
}

}  // namespace holdall::detail
