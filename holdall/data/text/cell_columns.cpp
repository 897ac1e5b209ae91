#include "holdall/data/text/cell_columns.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "holdall/base/read_then_write.h"

namespace holdall::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

// A long cell's word starts with a NUL and goes on with another byte, as no short cell's does.
constexpr std::uint64_t long_word(std::uint64_t number) { return number << 16 | 0x100; }
constexpr bool is_long_word(std::uint64_t word) { return (word & 0xFFFF) == 0x100; }

// A word has one slot and takes it from any other, which is then listed again when it returns. That needs no
// branch, and one on whether a word is new would often be mispredicted. Returns each code's word.
std::vector<std::uint64_t> find_codes(const std::uint64_t* words, std::span<std::uint32_t> codes) {
  // They stay in the first cache.
  constexpr std::size_t kMostSlots = 2048;
  const std::size_t slots = std::bit_ceil(std::min(2 * codes.size(), kMostSlots));
  const int shift = 64 - std::countr_zero(slots);
  std::array<std::uint64_t, kMostSlots> slot_words;
  std::array<std::uint32_t, kMostSlots> slot_codes;
  // UTF-8 has no such byte.
  std::fill_n(slot_words.begin(), slots, UINT64_MAX);
  std::fill_n(slot_codes.begin(), slots, 0);
  std::uint32_t values = 0;
  read_then_write(
      codes.size(), [=](std::size_t row) { return slot_hash(words[row]) >> shift; },
      [&](std::size_t row, std::size_t slot) {
        const std::uint32_t is_new = slot_words[slot] != words[row] ? 1 : 0;
        const std::uint32_t code = (slot_codes[slot] & (is_new - 1)) | (values & -is_new);
        values += is_new;
        slot_words[slot] = words[row];
        slot_codes[slot] = codes[row] = code;
      });
  std::vector<std::uint64_t> by_code(values);
  read_then_write(
      codes.size(), [=](std::size_t row) { return std::pair(codes[row], words[row]); },
      [out = by_code.data()](std::size_t, auto read) { out[read.first] = read.second; });
  return by_code;
}

// Makes the word of each long value hold its place among `long_cells`, and parts those that share a hash.
void place_long_cells(const std::uint64_t* words, std::span<const std::string_view> long_cells,
                      std::span<std::uint32_t> codes, std::vector<std::uint64_t>& by_code) {
  // Codes count up in the order of their first rows.
  std::uint32_t seen = 0;
  for (std::size_t row = 0, place = 0; place < long_cells.size(); ++row) {
    const bool is_first = codes[row] == seen;
    seen += is_first ? 1 : 0;
    if (!is_long_word(words[row])) continue;
    if (is_first) {
      by_code[codes[row]] = long_word(place);
    } else if (long_cells[place] != long_cells[by_code[codes[row]] >> 16]) {
      codes[row] = static_cast<std::uint32_t>(by_code.size());
      by_code.push_back(long_word(place));
    }
    ++place;
  }
}

TypedColumn column_of(std::span<const std::uint64_t> words, std::span<const std::string_view> long_cells) {
  TypedColumn column{.codes = std::vector<std::uint32_t>(words.size())};
  std::vector<std::uint64_t> by_code = find_codes(words.data(), column.codes);
  place_long_cells(words.data(), long_cells, column.codes, by_code);
  column.types.assign(by_code.size(), ValueType::text);
  column.starts.resize(by_code.size() + 1);
  std::uint32_t* const starts = column.starts.data();
  std::uint32_t end = 0;
  for (std::size_t code = 0; code < by_code.size(); ++code) {
    const std::uint64_t word = by_code[code];
    end += static_cast<std::uint32_t>(is_long_word(word) ? long_cells[word >> 16].size()
                                                         : (std::bit_width(word) + 7) / 8);
    starts[code + 1] = end;
  }
  column.bytes.resize(end + 8);
  char* const bytes = column.bytes.data();
  for (std::size_t code = 0; code < by_code.size(); ++code) {
    // A copy of a fixed size is a single move. The next value overwrites what it takes too much.
    if (is_long_word(by_code[code])) {
      long_cells[by_code[code] >> 16].copy(bytes + starts[code], std::string_view::npos);
    } else {
      std::memcpy(bytes + starts[code], &by_code[code], 8);
    }
  }
  column.bytes.resize(end);
  return column;
}

}  // namespace

CellColumns::CellColumns(const Mask& wanted, std::size_t rows) : cells_(wanted.size()) {
  for (std::uint32_t cell = 0; cell < wanted.size(); ++cell) {
    if (wanted[cell] != 0) wanted_.push_back(cell);
  }
  long_cells_.resize(wanted_.size());
  reserve(rows);
}

void CellColumns::reserve(std::size_t rows) {
  // An odd number of cache lines, so that a row's words do not compete for one set of the cache.
  const std::size_t room = ((rows + 7) / 8 | 1) * 8;
  auto words = std::make_unique_for_overwrite<std::uint64_t[]>(room * wanted_.size());
  for (std::size_t column = 0; column < wanted_.size(); ++column)
    std::copy_n(words_.get() + column * room_, rows_, words.get() + column * room);
  words_ = std::move(words);
  room_ = room;
}

std::uint64_t* CellColumns::add_row() {
  if (rows_ == room_) reserve(2 * rows_);
  return words_.get() + (wanted_.empty() ? 0 : rows_++);
}

void CellColumns::add(std::span<const std::string_view> cells) {
  std::uint64_t* const words = add_row();
  const std::size_t room = room_;
  const std::span<const std::uint32_t> wanted = wanted_;
  for (std::size_t column = 0; column < wanted.size(); ++column) {
    const std::string_view cell = cells[wanted[column]];
    std::uint64_t word = 0;
    if (cell.size() > 8) {
      word = long_word(XXH3_64bits(cell.data(), cell.size()));
      long_cells_[column].push_back(cell);
    } else {
      std::memcpy(&word, cell.data(), 8);
      // One shift cannot be by 64.
      word &= ~(UINT64_MAX << 4 * cell.size() << 4 * cell.size());
    }
    words[column * room] = word;
  }
}

void CellColumns::add_empty() {
  std::uint64_t* const words = add_row();
  for (std::size_t column = 0; column < wanted_.size(); ++column) words[column * room_] = 0;
}

std::vector<TypedColumn> CellColumns::finish() const {
  std::vector<TypedColumn> columns(cells_);
  for (std::size_t column = 0; column < wanted_.size() && rows_ != 0; ++column)
    columns[wanted_[column]] = column_of({words_.get() + column * room_, rows_}, long_cells_[column]);
  return columns;
}

}  // namespace holdall::detail
