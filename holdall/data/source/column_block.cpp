#include "holdall/data/source/column_block.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "holdall/base/read_then_write.h"
#include "holdall/data/raw_rows.h"

namespace holdall::detail {
namespace {

std::size_t code_words(std::size_t cells, std::size_t values) {
  return (cells * CodedColumn::code_bytes(values) + 7) / 8;
}

class ColumnCoder {
 public:
  /// `cell_at(i)` gives the value of cell i.
  template <class CellAt>
  void add(std::size_t cells, const CellAt& cell_at) {
    const std::size_t values = cells == 0 ? 0 : find_codes(cells, cell_at);
    const std::size_t start = words.size();
    words.resize(start + 2 + values + code_words(cells, values));
    words[start] = cells;
    words[start + 1] = values;
    std::uint64_t* const listed = words.data() + start + 2;
    read_then_write(
        cells,
        [codes = codes_.data(), all = cells_.data()](std::size_t cell) {
          return std::pair(codes[cell], all[cell]);
        },
        [listed](std::size_t, std::pair<std::uint32_t, std::uint64_t> read) {
          listed[read.first] = read.second;
        });
    const std::size_t bytes = CodedColumn::code_bytes(values);
    if (bytes == 1) return write_codes<std::uint8_t>(listed + values, cells);
    bytes == 2 ? write_codes<std::uint16_t>(listed + values, cells)
               : write_codes<std::uint32_t>(listed + values, cells);
  }

  void add(std::span<const std::uint64_t> cells) {
    add(cells.size(), [cells](std::size_t cell) { return cells[cell]; });
  }

  std::vector<std::uint64_t> words;

 private:
  // They stay in the first cache.
  static constexpr std::size_t kMostSlots = 2048;

  // A value has one slot and takes it from any other, which is then listed again when it returns. That needs
  // no branch, and one on whether a value is new would often be mispredicted. Returns the number of values.
  template <class CellAt>
  std::size_t find_codes(std::size_t cells, const CellAt& cell_at) {
    const std::size_t slots = std::bit_ceil(std::min(2 * cells, kMostSlots));
    const int shift = 64 - std::countr_zero(slots);
    slot_values_.assign(slots, cell_at(0));
    slot_codes_.assign(slots, 0);
    cells_.resize(std::max(cells, cells_.size()));
    codes_.resize(cells_.size());
    std::uint32_t values = 1;
    read_then_write(
        cells,
        [cell_at, shift](std::size_t cell) {
          const std::uint64_t value = cell_at(cell);
          // Most doubles have only high bits.
          return std::pair(value, (value ^ value >> 32) * 0x9E3779B97F4A7C15 >> shift);
        },
        [&values, slot_values = slot_values_.data(), slot_codes = slot_codes_.data(), codes = codes_.data(),
         cells_read = cells_.data()](std::size_t cell, std::pair<std::uint64_t, std::size_t> read) {
          const auto [value, slot] = read;
          const std::uint32_t is_new = slot_values[slot] != value ? 1 : 0;
          const std::uint32_t code = (slot_codes[slot] & (is_new - 1)) | (values & -is_new);
          values += is_new;
          slot_values[slot] = cells_read[cell] = value;
          slot_codes[slot] = codes[cell] = code;
        });
    return values;
  }

  template <class Code>
  void write_codes(void* output, std::size_t cells) const {
    const std::uint32_t* const codes = codes_.data();
    for (std::size_t cell = 0; cell < cells; ++cell) {
      const auto code = static_cast<Code>(codes[cell]);
      std::memcpy(static_cast<std::byte*>(output) + cell * sizeof code, &code, sizeof code);
    }
  }

  std::vector<std::uint64_t> slot_values_;
  std::vector<std::uint32_t> slot_codes_;
  std::vector<std::uint64_t> cells_;
  std::vector<std::uint32_t> codes_;
};

}  // namespace

CodedColumn::CodedColumn(const std::uint64_t*& next) : size_(next[0]), values_(next + 2, next[1]) {
  next += 2 + values_.size() + code_words(size_, values_.size());
}

std::vector<std::uint64_t> CodedColumn::words() const {
  std::vector<std::uint64_t> all(size_);
  for_each_code([&](std::size_t cell, std::uint32_t code) { all[cell] = values_[code]; });
  return all;
}

std::vector<double> CodedColumn::reals() const {
  std::vector<double> all(size_);
  for_each_code(
      [&](std::size_t cell, std::uint32_t code) { all[cell] = std::bit_cast<double>(values_[code]); });
  return all;
}

Mask CodedFeature::cells_of(const Mask& rows) const {
  if (feature.type != FeatureType::bag) return rows;
  Mask mask;
  mask.reserve(cells.size());
  sizes.for_each_code(
      [&](std::size_t row, std::uint32_t code) { mask.insert(mask.end(), sizes.values()[code], rows[row]); });
  return mask;
}

CodedBlock::CodedBlock(std::span<const std::uint64_t> words, std::span<const Feature> its_features) {
  const std::uint64_t* next = words.data();
  for (CodedColumn* column : {&labels, &weights, &times}) *column = CodedColumn(next);
  features.reserve(its_features.size());
  for (const Feature& feature : its_features) {
    CodedFeature& coded = features.emplace_back(CodedFeature{feature, CodedColumn(next)});
    if (feature.type != FeatureType::bag) continue;
    coded.sizes = CodedColumn(next);
    coded.weights = CodedColumn(next);
  }
}

std::vector<std::uint64_t> code_rows(std::span<const std::uint64_t> raw_rows,
                                     std::span<const Feature> features) {
  // Each row's next word is `ahead` past its cursor, which so moves only over bags.
  std::vector<const std::uint64_t*> cursors;
  for (std::size_t start = 0; start < raw_rows.size(); start += raw_rows[start])
    cursors.push_back(&raw_rows[start]);
  std::size_t ahead = 1;
  ColumnCoder coder;
  coder.words.reserve(raw_rows.size() / 2);
  const auto add_next_words = [&] {
    coder.add(cursors.size(),
              [rows = cursors.data(), at = ahead++](std::size_t row) { return rows[row][at]; });
  };
  while (ahead < RawRow::kHeadWords) add_next_words();
  std::vector<std::uint64_t> keys;
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> weights;
  for (const Feature& feature : features) {
    if (feature.type != FeatureType::bag) {
      add_next_words();
      continue;
    }
    for (const std::uint64_t*& cursor : cursors) {
      for (std::uint64_t left = sizes.emplace_back(cursor[ahead]); left > 0; --left, cursor += 2) {
        keys.push_back(cursor[ahead + 1]);
        weights.push_back(cursor[ahead + 2]);
      }
    }
    ++ahead;
    for (auto* cells : {&keys, &sizes, &weights}) {
      coder.add(*cells);
      cells->clear();
    }
  }
  return std::move(coder.words);
}

}  // namespace holdall::detail
