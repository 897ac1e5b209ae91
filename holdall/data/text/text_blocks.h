// Internal: cutting text into blocks of whole records.
#pragma once

#include <string>
#include <string_view>

#include "holdall/data/text/records.h"

namespace holdall::detail {

inline constexpr std::size_t kTextBlockBytes = std::size_t{1} << 19;

struct CutRules {
  Dialect dialect;
  std::size_t max_line_bytes = 0;
  bool skips_bad_lines = false;
  /// If so, the reader turns each into a line feed.
  bool lines_end_in_cr = false;
  std::size_t block_bytes = kTextBlockBytes;
};

struct BlockEnd {
  /// Of the whole records at the text's start. It is 0 if more text is needed.
  std::size_t length = 0;
  /// The record after those passes the limit.
  bool is_before_long_line = false;
};

/// `ends_file` makes the last record whole, also without a line break.
BlockEnd block_end(std::string_view text, const CutRules& rules, bool ends_file);

/// These throw ValueError that names the file and the line.
[[noreturn]] void fail_long_line(const std::string& file, std::int64_t line, const CutRules& rules);
void check_is_utf8(const TextBlock& block, const std::string& file);

/// What is left of a plain file whose start has been read.
struct TextRest {
  std::uint64_t offset = 0;
  /// The bytes before the offset that are in no block yet, and their first line.
  std::string carry;
  std::int64_t first_line = 1;
  CutRules rules;
};

}  // namespace holdall::detail
