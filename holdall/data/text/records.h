// Internal: splitting text into records, and records into cells.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "holdall/data/schema.h"

namespace holdall::detail {

struct Dialect {
  FileFormat format = FileFormat::delimited;
  char delimiter = ',';
  bool quotes = true;
  /// The bytes of a delimiter after its first, as in "::".
  std::string delimiter_tail;
  /// Within quotes, a backslash makes a quote or a backslash after it plain.
  bool has_backslashes = false;
};

/// Whole records of a file.
struct TextBlock {
  std::string text;
  std::int64_t first_line = 1;
};

/// The length of the whole records at the start of `text`. A quoted cell may hold line breaks.
std::size_t whole_records_length(std::string_view text, const Dialect& dialect);

class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, std::int64_t first_line, Dialect dialect, std::string_view file)
      : rest_(text), next_line_(first_line), dialect_(std::move(dialect)), file_(file) {}

  /// Moves to the next record that is not blank. False at the end. After it has thrown ValueError for a
  /// malformed record, it goes on from that record's second line.
  bool next();
  /// Makes it do so after this record too.
  void go_to_second_line();

  /// Without quotes and surrounding spaces. Their texts last as long as the splitter, and eight bytes can be
  /// read from each one's start if they can be from the text's end.
  std::span<const std::string_view> cells() const { return cells_; }
  std::int64_t line() const { return line_; }
  bool spans_lines() const { return next_line_ > line_ + 1; }
  /// The record's first line, as `file:line`.
  std::string place() const;

 private:
  bool has(char byte) const {
    return !is_plain_ && byte != dialect_.delimiter && rest_.find(byte) != std::string_view::npos;
  }
  bool is_plain() const;
  bool split_plain_line();
  void split_delimited();
  void split_words();
  void split_record();
  bool is_at_delimiter(std::size_t position) const;
  std::string_view take_quoted();

  std::string_view rest_;
  /// From the current record's start on.
  std::string_view record_;
  std::int64_t line_ = 0;
  std::int64_t next_line_;
  Dialect dialect_;
  std::string_view file_;
  /// Looked for once, as many texts have none.
  bool is_plain_ = is_plain();
  bool has_nul_ = has('\0');
  bool has_quotes_ = has('"');
  bool has_returns_ = has('\r');
  bool has_blanks_ = has(' ') || has('\t');
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
};

}  // namespace holdall::detail
