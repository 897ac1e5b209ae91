// Internal: the items of a list, however it is written.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/data/values/value.h"

namespace holdall::detail {

/// What may join the items of a list. Of those that a cell holds, the first here is the likeliest.
inline constexpr std::string_view kListMarks = "|^;\t, ";

/// The first of those in the cell, or nothing.
std::string_view likeliest_mark(std::string_view cell);

/// Whether the cell is a list in brackets, as Python, NumPy, JSON and PostgreSQL write them.
bool is_bracketed(std::string_view cell);
/// The same, but false for what may as well be a name, such as "[deleted]".
bool is_surely_bracketed(std::string_view cell);

/// Throws ValueError for the items that NumPy prints of a long array.
void refuse_if_cut_short(std::span<const Value> items);

/// Keeps its memory from one list to the next.
class ListSplitter {
 public:
  /// These give a list's items, with empty text for a missing one. They last until the next call.
  std::span<const Value> declared(Value list);
  std::span<const Value> bracketed(std::string_view cell);
  /// Each of `marks` ends an item. Empty ones are left out, unless a mark other than a space stands on both
  /// sides.
  std::span<const Value> joined(std::string_view cell, std::string_view marks);
  /// Whichever of those three suits the value. One that is neither text nor a list is a list's only item.
  std::span<const Value> any(Value value, std::string_view marks);

 private:
  std::string_view take_quoted(std::string_view& rest);

  std::vector<Value> items_;
  std::deque<std::string> unescaped_;
};

}  // namespace holdall::detail
