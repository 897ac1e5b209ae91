#include "holdall/data/values/lists.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "holdall/base/byte_search.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {
namespace {

bool is_quote(char byte) { return byte == '\'' || byte == '"'; }

// NumPy 2 writes an item of a Python list as np.int64(17).
constexpr std::string_view kNumpyPrefix = "np.";

bool starts_with_literal(std::string_view items) {
  items = trim(items);
  return items.empty() || is_digit(items.front()) || is_quote(items.front()) || items.front() == '-' ||
         items.starts_with(kNumpyPrefix);
}

Value bare_item(std::string_view item) {
  if (item == "None" || item == "nan" || equal_in_any_case(item, "null")) return {};
  return {to_number(item) ? ValueType::numeral : ValueType::text, item};
}

}  // namespace

std::string_view likeliest_mark(std::string_view cell) {
  for (std::size_t mark = 0; mark < kListMarks.size(); ++mark) {
    if (cell.find(kListMarks[mark]) != std::string_view::npos) return kListMarks.substr(mark, 1);
  }
  return {};
}

bool is_bracketed(std::string_view cell) {
  const std::size_t kind =
      cell.size() < 2 ? std::string_view::npos : std::string_view("[{(").find(cell.front());
  if (kind == std::string_view::npos || cell.back() != "]})"[kind]) return false;
  const std::string_view items = cell.substr(1, cell.size() - 2);
  if (items.find_first_of("'\"") != std::string_view::npos && starts_with_literal(items)) return true;
  // Neither "[a]|[b]" nor "(500) Days of Summer (2009)" is one.
  if (items.find('|') != std::string_view::npos) return false;
  return cell.front() != '(' || items.empty() ||
         (items.find(',') != std::string_view::npos && items.find(')') == std::string_view::npos);
}

void refuse_if_cut_short(std::span<const Value> items) {
  if (items.size() == 7 && items[3].bytes == "..." && is_any_number(items[2].bytes))
    fail("is an array that NumPy has cut to its first and last numbers; save it as a list, or in Parquet");
}

bool is_surely_bracketed(std::string_view cell) {
  if (!is_bracketed(cell)) return false;
  const std::string_view items = cell.substr(1, cell.size() - 2);
  if (cell.front() == '[') return starts_with_literal(items) || items.find(',') != std::string_view::npos;
  return cell.front() == '{' && items.find_first_not_of("0123456789,.-") == std::string_view::npos;
}

std::span<const Value> ListSplitter::declared(Value list) {
  items_.clear();
  for (std::string_view rest = list.bytes; !rest.empty();) items_.push_back(take_item(rest));
  return items_;
}

std::string_view ListSplitter::take_quoted(std::string_view& rest) {
  std::size_t end = 1;
  while (end < rest.size() && rest[end] != rest.front()) end += rest[end] == '\\' ? 2 : 1;
  const std::string_view whole = rest.substr(0, end + 1);
  const std::string_view inner = rest.substr(1, end - 1);
  rest.remove_prefix(whole.size());
  if (inner.find('\\') == std::string_view::npos) return inner;
  if (const auto json = nlohmann::json::parse(whole, nullptr, false); json.is_string())
    return unescaped_.emplace_back(json.get<std::string>());
  std::string& plain = unescaped_.emplace_back();
  for (std::size_t i = 0; i < inner.size(); ++i) {
    const bool is_escape = inner[i] == '\\' && i + 1 < inner.size();
    plain += is_escape && inner[++i] == 'n' ? '\n' : is_escape && inner[i] == 't' ? '\t' : inner[i];
  }
  return plain;
}

std::span<const Value> ListSplitter::bracketed(std::string_view cell) {
  items_.clear();
  unescaped_.clear();
  std::string_view rest = cell.substr(1, cell.size() - 2);
  // NumPy separates by spaces alone, but "[New York]" is one name.
  const bool has_spaced_items = rest.find(',') == std::string_view::npos && starts_with_literal(rest);
  while (true) {
    // Nested lists are read as one.
    rest.remove_prefix(std::min(rest.find_first_not_of(", \t\r\n[]"), rest.size()));
    if (rest.empty()) return items_;
    const std::size_t open = rest.starts_with(kNumpyPrefix) ? rest.find('(') : std::string_view::npos;
    const bool is_wrapped = open < 12 && open + 1 < rest.size();
    if (is_wrapped) rest.remove_prefix(open + 1);
    if (is_quote(rest.front())) {
      items_.push_back(Value::text(trim(take_quoted(rest))));
    } else {
      const std::string_view item = rest.substr(0, rest.find_first_of(is_wrapped         ? ")"
                                                                      : has_spaced_items ? " \t\r\n]"
                                                                                         : ",]"));
      items_.push_back(bare_item(trim(item)));
      rest.remove_prefix(item.size());
    }
    if (is_wrapped && rest.starts_with(')')) rest.remove_prefix(1);
  }
}

std::span<const Value> ListSplitter::joined(std::string_view cell, std::string_view marks) {
  items_.clear();
  std::size_t start = 0;
  // Looking at 64 bytes at once saves a mispredicted branch for each item.
  for (std::size_t first = 0; first < cell.size(); first += 64) {
    std::uint64_t places = 0;
    for (const char mark : marks) places |= places_of(mark, cell.substr(first, 64));
    for (; places != 0; places &= places - 1) {
      const std::size_t end = first + std::countr_zero(places);
      const std::string_view item = trim(cell.substr(start, end - start));
      if (!item.empty() || (cell[end] != ' ' && !items_.empty())) items_.push_back(Value::text(item));
      start = end + 1;
    }
  }
  if (const std::string_view last = trim(cell.substr(start)); !last.empty())
    items_.push_back(Value::text(last));
  return items_;
}

std::span<const Value> ListSplitter::any(Value value, std::string_view marks) {
  if (value.type == ValueType::list) return declared(value);
  if (value.type == ValueType::text)
    return is_bracketed(value.bytes) ? bracketed(value.bytes) : joined(value.bytes, marks);
  items_.assign(value.is_empty() ? 0 : 1, value);
  return items_;
}

}  // namespace holdall::detail
