#include "holdall/data/text/text_blocks.h"

#include "holdall/base/fail.h"
#include "holdall/base/unicode.h"
#include "holdall/data/text/table_start.h"

namespace holdall::detail {

BlockEnd block_end(std::string_view text, const CutRules& rules, bool ends_file) {
  for (std::size_t start = 0; text.size() - start > rules.max_line_bytes;) {
    const std::string_view window = text.substr(start, rules.max_line_bytes + 1);
    const std::size_t length = whole_records_length(window, rules.dialect);
    // The parser will find the stray quote, and skip its line.
    if (length == 0 && rules.skips_bad_lines && window.find('\n') != std::string_view::npos)
      return {start + window.find('\n') + 1};
    if (length == 0) return {start, true};
    start += length;
  }
  return {ends_file ? text.size() : whole_records_length(text, rules.dialect)};
}

void fail_long_line(const std::string& file, std::int64_t line, const CutRules& rules) {
  fail("{}:{}: the line is longer than read.max_line_bytes ({}), or opens a quote that is never closed", file,
       line, rules.max_line_bytes);
}

void check_is_utf8(const TextBlock& block, const std::string& file) {
  if (is_utf8(block.text)) return;
  std::int64_t line = block.first_line;
  for (std::string_view rest = block.text; is_utf8(rest.substr(0, rest.find('\n'))); rest = after_line(rest))
    ++line;
  fail("{}:{}: the line is not UTF-8 text; name the file's encoding, as in read.encoding=windows-1252", file,
       line);
}

}  // namespace holdall::detail
