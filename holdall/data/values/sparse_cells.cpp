#include "holdall/data/values/sparse_cells.h"

#include <charconv>
#include <cstring>

#include "holdall/data/values/numbers.h"
#include "holdall/data/values/value.h"

namespace holdall::detail {
namespace {

// A cell is a byte with these bits and the id's length, the id, and then what the bits announce. Most cells
// have the value 1 and the field after the last one.
constexpr unsigned kHasValue = 0x80;
constexpr unsigned kHasField = 0x40;
constexpr unsigned kLongestId = 0x3F;

template <class T>
T take_plain(std::string_view& bytes) {
  const T plain = Value::text(bytes).as<T>();
  bytes.remove_prefix(sizeof plain);
  return plain;
}

}  // namespace

std::optional<SparseCell> to_libfm_cell(std::string_view cell) {
  const std::size_t colon = leading_digits(cell);
  if (colon == 0 || !cell.substr(colon).starts_with(':')) return {};
  std::string_view id = cell.substr(0, colon);
  while (id.size() > 1 && id.front() == '0') id.remove_prefix(1);
  const std::optional<double> value = to_number(cell.substr(colon + 1));
  if (!value || id.size() > kLongestId) return {};
  return SparseCell{id, *value};
}

std::optional<SparseCell> to_libffm_cell(std::string_view cell) {
  std::uint32_t field = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), field);
  if (error != std::errc() || end == cell.end() || *end != ':') return {};
  std::optional<SparseCell> parsed = to_libfm_cell({end + 1, cell.end()});
  if (parsed) parsed->field = field;
  return parsed;
}

void append_sparse_cell(std::string& line, const SparseCell& cell, std::uint32_t previous) {
  const bool has_value = cell.value != 1;
  const bool has_field = cell.field != previous + 1;
  line += static_cast<char>((has_value ? kHasValue : 0) | (has_field ? kHasField : 0) | cell.id.size());
  line += cell.id;
  if (has_value) line += Value::of(ValueType::float64, cell.value).bytes;
  if (has_field) line += Value::of(ValueType::int64, cell.field).bytes;
}

const SparseCell* SparseLine::next() {
  if (rest_.empty()) return nullptr;
  const auto head = take_plain<std::uint8_t>(rest_);
  cell_.id = rest_.substr(0, head & kLongestId);
  rest_.remove_prefix(cell_.id.size());
  cell_.value = (head & kHasValue) != 0 ? take_plain<double>(rest_) : 1;
  cell_.field = (head & kHasField) != 0 ? take_plain<std::uint32_t>(rest_) : cell_.field + 1;
  return &cell_;
}

}  // namespace holdall::detail
