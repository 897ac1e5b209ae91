// Internal: a range of a plain file's bytes, as blocks of whole records.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "holdall/data/source/spill.h"
#include "holdall/data/text/text_blocks.h"

namespace holdall::detail {

/// A quoted cell may hold line breaks, so only the text before a range tells where its first record starts.
/// The range is read once, on the guess that this is after its first line break. `follow` then checks that
/// against the end of the range before it, and cuts the text anew if the guess was wrong.
class TextRange {
 public:
  struct Block {
    Spill::Extent extent;
    std::int64_t line_breaks = 0;
  };

  /// `read(text, count)` appends that many of the range's next bytes, or fewer at its end.
  using Read = std::function<void(std::string& text, std::size_t count)>;

  TextRange(CutRules rules, bool ends_file, Spill& spill, const Read& read);

  /// `carry` is the `tail` of the range before this one. Returns whether this one's has changed.
  bool follow(const std::string& carry);

  /// These are right once every range has followed the one before it, and no tail changes any more.
  const std::vector<Block>& blocks() const { return cut_.blocks; }
  /// The start of the record that goes on in the next range.
  const std::string& tail() const { return cut_.tail; }
  /// If so, the blocks end before it.
  bool has_long_line() const { return cut_.has_long_line; }

 private:
  struct Cut {
    std::vector<Block> blocks;
    std::string tail;
    bool has_long_line = false;
  };

  Block store(std::string_view text) const;
  /// `pending` is the text before what `read` gives. With `keeps_all`, a long line and the rest are stored
  /// too.
  Cut cut(std::string pending, const Read& read, bool keeps_all) const;

  CutRules rules_;
  bool ends_file_;
  Spill& spill_;
  /// The range's text is this head, and then the guess's blocks and tail.
  std::string head_;
  Cut guess_;
  Cut cut_;
  std::optional<std::string> carry_;
};

}  // namespace holdall::detail
