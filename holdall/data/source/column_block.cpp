#include "holdall/data/source/column_block.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

constexpr std::size_t width_for(std::size_t largest) {
  return largest < 1 << 8 ? 1 : largest < 1 << 16 ? 2 : 4;
}

// Calls `body` with an unsigned integer of that many bytes.
template <class Body>
void with_unsigned(std::size_t width, const Body& body) {
  width == 1 ? body(std::uint8_t{}) : width == 2 ? body(std::uint16_t{}) : body(std::uint32_t{});
}

struct BlockHead {
  std::uint64_t columns;
  std::uint64_t rows;
  std::int64_t first_line;
  /// 0 if they count up from the first.
  std::uint64_t listed_lines;
};

struct ColumnHead {
  std::uint32_t rows;
  std::uint32_t values;
  std::uint32_t bytes;
  /// 0, or 1 more than the kind.
  std::uint8_t declared;
  std::uint8_t length_width;
  /// Of every value, unless they are listed.
  ValueType type;
  bool lists_types;
};

template <class T>
void put_array(std::string& bytes, const T* items, std::size_t count) {
  bytes.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

// `item(i)` gives a number that fits `width` bytes.
template <class Item>
void put_narrowed(std::string& bytes, std::size_t count, std::size_t width, const Item item) {
  bytes.resize(bytes.size() + count * width);
  with_unsigned(width, [=, out = bytes.data() + bytes.size() - count * width]<class T>(T) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto narrow = static_cast<T>(item(i));
      std::memcpy(out + i * sizeof narrow, &narrow, sizeof narrow);
    }
  });
}

class BlockBytes {
 public:
  explicit BlockBytes(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) fail<Error>("a block of rows is cut short");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T>
  void take_array(T* items, std::size_t count) {
    take(count * sizeof(T)).copy(reinterpret_cast<char*>(items), count * sizeof(T));
  }

  void take_widened(std::span<std::uint32_t> items, std::size_t width) {
    with_unsigned(width, [items, in = take(items.size() * width).data()]<class T>(T) {
      for (std::size_t i = 0; i < items.size(); ++i) {
        T narrow = 0;
        std::memcpy(&narrow, in + i * sizeof narrow, sizeof narrow);
        items[i] = narrow;
      }
    });
  }

 private:
  std::string_view rest_;
};

template <class T>
void keep_marked(std::vector<T>& items, const Mask& kept) {
  std::size_t end = 0;
  for (std::size_t row = 0; row < items.size(); ++row) {
    items[end] = items[row];
    end += kept[row];
  }
  items.resize(end);
}

}  // namespace

std::vector<std::uint32_t> TypedColumn::uses() const {
  std::vector<std::uint32_t> counts(values());
  for (const std::uint32_t code : codes) ++counts[code];
  return counts;
}

// Most values are short, and a call would cost as much as their hash.
[[gnu::flatten]] std::vector<std::uint64_t> TypedColumn::hashes(std::uint64_t seed) const {
  std::vector<std::uint64_t> result(values());
  for (std::size_t code = 0; code < result.size(); ++code)
    result[code] = XXH3_64bits_withSeed(bytes.data() + starts[code], starts[code + 1] - starts[code], seed);
  return result;
}

bool TypedColumn::is_all_text() const {
  unsigned char others = 0;
  for (const ValueType type : types) others |= type != ValueType::text ? 1 : 0;
  return others == 0;
}

TypedColumn TypedColumn::select(std::span<const std::uint32_t> rows) const {
  TypedColumn result{.declared = declared, .codes = std::vector<std::uint32_t>(rows.size())};
  // One more than each value's new code, and the other way round.
  std::vector<std::uint32_t> places(values());
  std::vector<std::uint32_t> used(rows.size());
  std::uint32_t count = 0;
  std::size_t size = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::uint32_t code = codes[rows[i]];
    const std::uint32_t is_new = places[code] == 0 ? 1 : 0;
    used[count] = code;
    count += is_new;
    size += std::size_t{is_new} * (starts[code + 1] - starts[code]);
    places[code] += is_new * count;
    result.codes[i] = places[code] - 1;
  }
  result.types.resize(count);
  result.starts.resize(count + 1);
  result.bytes.resize(size);
  for (std::uint32_t code = 0; code < count; ++code) {
    const Value its = value(used[code]);
    result.types[code] = its.type;
    result.starts[code + 1] =
        result.starts[code] + its.bytes.copy(&result.bytes[result.starts[code]], its.bytes.size());
  }
  return result;
}

TypedColumn constant_column(Value value, std::size_t rows) {
  return {.codes = std::vector<std::uint32_t>(rows),
          .types = {value.type},
          .starts = {0, static_cast<std::uint32_t>(value.bytes.size())},
          .bytes = std::string(value.bytes)};
}

void ColumnBuilder::reserve_values(std::size_t rows) {
  reserve(rows);
  column_.types.reserve(rows);
  column_.starts.reserve(rows + 1);
  column_.bytes.reserve(8 * rows);
}

void ColumnBuilder::add(const Value& value) {
  const auto code = static_cast<std::uint32_t>(column_.values());
  if (slots_.size() > 1) {
    const std::size_t size = value.bytes.size();
    std::uint64_t word = size > 8 ? XXH3_64bits(value.bytes.data(), size) : 0;
    if (size <= 8) value.bytes.copy(reinterpret_cast<char*>(&word), size);
    const auto shape = static_cast<std::uint32_t>(size << 8 | (static_cast<unsigned>(value.type) + 1));
    Slot& slot = slots_[(slot_hash(word) >> 32) & (slots_.size() - 1)];
    if (slot.word == word && slot.shape == shape &&
        (size <= 8 || column_.value(slot.code).bytes == value.bytes)) {
      column_.codes.push_back(slot.code);
      return;
    }
    slot = {word, shape, code};
  }
  if (column_.bytes.size() + value.bytes.size() > INT32_MAX) fail("a few rows of one column take over 2 GiB");
  column_.codes.push_back(code);
  column_.types.push_back(value.type);
  column_.bytes += value.bytes;
  column_.starts.push_back(static_cast<std::uint32_t>(column_.bytes.size()));
}

TypedColumn ColumnBuilder::finish() {
  std::ranges::fill(slots_, Slot{});
  return std::exchange(column_, {});
}

void BadRows::add(std::int64_t line, const char* fault) {
  if (count++ != 0 && first_line <= line) return;
  first_line = line;
  first_fault = fault;
}

void BadRows::merge(const BadRows& other) {
  const std::int64_t all = count + other.count;
  if (count == 0 ||
      (other.count != 0 && std::tie(other.source, other.first_line) < std::tie(source, first_line)))
    *this = other;
  count = all;
}

void ColumnBlock::keep_rows(const Mask& kept) {
  for (TypedColumn& column : columns) keep_marked(column.codes, kept);
  keep_marked(lines, kept);
  // Last, as it may be `kept` itself.
  keep_marked(is_good, Mask(kept));
}

ColumnBlock ColumnBlock::select(std::span<const std::uint32_t> some) const {
  ColumnBlock result;
  for (const TypedColumn& column : columns)
    result.columns.push_back(column.codes.empty() ? TypedColumn() : column.select(some));
  for (const std::uint32_t row : some) result.lines.push_back(lines[row]);
  return result;
}

std::uint64_t sum_of_rows(const ColumnBlock& block, std::span<const std::uint64_t> column_keys) {
  std::vector<std::uint64_t> by_row(block.rows());
  for (std::size_t index = 0; index < column_keys.size(); ++index) {
    const TypedColumn& column = block.columns[index];
    if (column_keys[index] == 0) continue;
    const std::vector<std::uint64_t> by_value = column.hashes(column_keys[index]);
    for (std::size_t row = 0; row < by_row.size(); ++row) by_row[row] += by_value[column.codes[row]];
  }
  return std::transform_reduce(by_row.begin(), by_row.end(), std::uint64_t{0}, std::plus(), mix64);
}

std::string serialise(const ColumnBlock& block) {
  const std::size_t rows = block.rows();
  const bool counts_up =
      rows == 0 || block.lines.back() - block.lines.front() == static_cast<std::int64_t>(rows - 1);
  const BlockHead head{block.columns.size(), rows, rows == 0 ? 0 : block.lines.front(), counts_up ? 0 : rows};
  std::size_t size = sizeof head + 8 * head.listed_lines;
  for (const TypedColumn& column : block.columns)
    size += sizeof(ColumnHead) + 2 * column.codes.size() + 2 * column.values() + column.bytes.size();
  std::string bytes;
  bytes.reserve(size);
  put_array(bytes, &head, 1);
  put_array(bytes, block.lines.data(), head.listed_lines);
  for (const TypedColumn& column : block.columns) {
    const auto length = [starts = column.starts.data()](std::size_t code) {
      return starts[code + 1] - starts[code];
    };
    std::uint32_t lengths = 0;
    for (std::size_t code = 0; code < column.values(); ++code) lengths |= length(code);
    const ValueType type = column.types.empty() ? ValueType::text : column.types.front();
    const int declared = column.declared ? 1 + static_cast<int>(column.declared.value_or(ColumnKind{})) : 0;
    const ColumnHead its{static_cast<std::uint32_t>(column.codes.size()),
                         static_cast<std::uint32_t>(column.values()),
                         static_cast<std::uint32_t>(column.bytes.size()),
                         static_cast<std::uint8_t>(declared),
                         static_cast<std::uint8_t>(width_for(lengths)),
                         type,
                         std::ranges::count(column.types, type) != std::ssize(column.types)};
    put_array(bytes, &its, 1);
    put_narrowed(bytes, its.rows, width_for(its.values),
                 [codes = column.codes.data()](std::size_t row) { return codes[row]; });
    put_narrowed(bytes, its.values, its.length_width, length);
    put_array(bytes, column.types.data(), its.lists_types ? its.values : 0);
    bytes += column.bytes;
  }
  return bytes;
}

ColumnBlock deserialise(std::string_view bytes) {
  BlockBytes input(bytes);
  BlockHead head{};
  input.take_array(&head, 1);
  ColumnBlock block{std::vector<TypedColumn>(head.columns), std::vector<std::int64_t>(head.rows)};
  std::iota(block.lines.begin(), block.lines.end(), head.first_line);
  input.take_array(block.lines.data(), head.listed_lines);
  for (TypedColumn& column : block.columns) {
    ColumnHead its{};
    input.take_array(&its, 1);
    if (its.declared != 0) column.declared = static_cast<ColumnKind>(its.declared - 1);
    column.codes.resize(its.rows);
    input.take_widened(column.codes, width_for(its.values));
    column.starts.resize(std::size_t{its.values} + 1);
    input.take_widened(std::span(column.starts).subspan(1), its.length_width);
    std::partial_sum(column.starts.begin(), column.starts.end(), column.starts.begin());
    column.types.assign(its.values, its.type);
    input.take_array(column.types.data(), its.lists_types ? its.values : 0);
    column.bytes = input.take(its.bytes);
  }
  return block;
}

}  // namespace holdall::detail
