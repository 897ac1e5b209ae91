#include "holdall/data/text/text_range.h"

#include <algorithm>
#include <utility>

#include "holdall/base/byte_search.h"

namespace holdall::detail {
namespace {

// The last block should hold some dozens of rows, by which a line of totals is told.
constexpr std::size_t kShortEnd = std::size_t{1} << 16;

}  // namespace

TextRange::TextRange(CutRules rules, bool ends_file, Spill& spill, const Read& read)
    : rules_(std::move(rules)), ends_file_(ends_file), spill_(spill) {
  const Read read_unified = [&](std::string& text, std::size_t count) {
    const std::size_t start = text.size();
    read(text, count);
    if (rules_.lines_end_in_cr) std::ranges::replace(std::span(text).subspan(start), '\r', '\n');
  };
  std::string start;
  read_unified(start, kShortEnd);
  head_ = start.substr(0, start.find('\n') + 1);
  guess_ = cut(start.substr(head_.size()), read_unified, true);
  cut_.tail = guess_.tail;
}

TextRange::Block TextRange::store(std::string_view text) const {
  return {spill_.append(std::as_bytes(std::span(text))), static_cast<std::int64_t>(count_of('\n', text))};
}

TextRange::Cut TextRange::cut(std::string pending, const Read& read, bool keeps_all) const {
  Cut result;
  for (bool is_at_end = false; !is_at_end || (ends_file_ && !pending.empty());) {
    // Doubling keeps the search for the end of a very long record linear.
    const std::size_t wanted =
        pending.size() +
        std::max(rules_.block_bytes, pending.size() - std::min(pending.size(), 2 * kShortEnd));
    if (!is_at_end) read(pending, wanted - pending.size());
    is_at_end = is_at_end || pending.size() < wanted;
    BlockEnd end{pending.size()};
    if (!result.has_long_line)
      end = block_end(std::string_view(pending).substr(0, pending.size() - (is_at_end ? 0 : kShortEnd)),
                      rules_, is_at_end && ends_file_);
    if (end.length != 0) result.blocks.push_back(store(std::string_view(pending).substr(0, end.length)));
    pending.erase(0, end.length);
    result.has_long_line = result.has_long_line || end.is_before_long_line;
    if (result.has_long_line && !keeps_all) return result;
  }
  result.tail = std::move(pending);
  return result;
}

bool TextRange::follow(const std::string& carry) {
  if (carry_ == carry) return false;
  carry_ = carry;
  const std::string before = cut_.tail;
  std::string first = carry + head_;
  if (!head_.empty() && !guess_.has_long_line && block_end(first, rules_, false).length == first.size()) {
    cut_ = guess_;
    cut_.blocks.insert(cut_.blocks.begin(), store(first));
    return cut_.tail != before;
  }
  std::size_t next = 0;
  std::string stored;
  cut_ = cut(
      std::move(first),
      [&](std::string& text, std::size_t count) {
        for (; stored.size() < count && next <= guess_.blocks.size(); ++next) {
          if (next == guess_.blocks.size()) {
            stored += guess_.tail;
          } else {
            const std::vector<char> block = spill_.read<char>(guess_.blocks[next].extent);
            stored.append(block.data(), block.size());
          }
        }
        text.append(stored, 0, count);
        stored.erase(0, count);
      },
      false);
  return cut_.tail != before;
}

}  // namespace holdall::detail
