#include "holdall/data/text/records.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <span>

#include "holdall/base/byte_search.h"
#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool is_padding(char byte, char delimiter) {
  return (byte == ' ' || byte == '\t' || byte == '\r') && byte != delimiter;
}

// `from` is just past an opening quote. Two quotes in a row stand for one.
std::size_t closing_quote(std::string_view text, std::size_t from, const Dialect& dialect) {
  for (;; from += 2) {
    from = dialect.has_backslashes ? text.find_first_of("\"\\", from) : text.find('"', from);
    if (from == kNone || (text[from] == '"' && !text.substr(from + 1).starts_with('"'))) return from;
  }
}

bool starts_cell(std::string_view text, std::size_t position, const Dialect& dialect) {
  while (position > 0 && is_padding(text[position - 1], dialect.delimiter)) --position;
  return position == 0 || text[position - 1] == '\n' ||
         text.substr(0, position).ends_with(dialect.delimiter + dialect.delimiter_tail);
}

// Where the text ends too soon to tell, it does.
bool may_end_cell(std::string_view rest, const Dialect& dialect) {
  while (!rest.empty() && is_padding(rest.front(), dialect.delimiter)) rest.remove_prefix(1);
  return rest.empty() || rest.front() == '\n' ||
         (rest.front() == dialect.delimiter &&
          dialect.delimiter_tail.starts_with(rest.substr(1, dialect.delimiter_tail.size())));
}

}  // namespace

std::size_t whole_records_length(std::string_view text, const Dialect& dialect) {
  const bool quotes = dialect.quotes && dialect.format == FileFormat::delimited;
  std::size_t length = 0;
  std::size_t from = 0;
  while (true) {
    const std::size_t quote = quotes ? text.find('"', from) : kNone;
    const std::size_t line_break = text.substr(from, quote - from).rfind('\n');
    if (line_break != kNone) length = from + line_break + 1;
    if (quote == kNone) return length;
    const bool opens = starts_cell(text, quote, dialect);
    const std::size_t end = opens ? closing_quote(text, quote + 1, dialect) : quote;
    if (end == kNone) return length;
    // After a malformed record, the splitter goes on from its second line.
    from = !opens || may_end_cell(text.substr(end + 1), dialect) ? end + 1 : text.find('\n', length);
    if (from == kNone) return length;
  }
}

// All bytes that need care are as low as a quote, so one pass over the text rules them out.
bool RecordSplitter::is_plain() const {
  constexpr std::size_t kPiece = 4096;
  const auto delimiter = static_cast<unsigned char>(dialect_.delimiter);
  for (std::size_t first = 0; first < rest_.size(); first += kPiece) {
    unsigned char lowest = UCHAR_MAX;
    for (const unsigned char byte : rest_.substr(first, kPiece))
      lowest = std::min<unsigned char>(lowest, byte | -(byte == delimiter) | -(byte == '\n'));
    if (lowest <= '"') return false;
  }
  return true;
}

std::string RecordSplitter::place() const { return fmt::format("{}:{}", file_, line_); }

bool RecordSplitter::next() {
  while (!rest_.empty()) {
    line_ = next_line_++;
    cells_.clear();
    const std::size_t unescaped = unescaped_.size();
    record_ = rest_;
    try {
      split_record();
      if (has_nul_ && record_.substr(0, record_.size() - rest_.size()).find('\0') != kNone)
        fail("{}: the line holds a NUL byte, so the file is damaged or is not text", place());
    } catch (const ValueError&) {
      go_to_second_line();
      unescaped_.resize(unescaped);
      throw;
    }
    if (!cells().empty()) return true;
  }
  return false;
}

void RecordSplitter::go_to_second_line() {
  rest_ = record_.substr(std::min(record_.find('\n'), record_.size() - 1) + 1);
  next_line_ = line_ + 1;
}

void RecordSplitter::split_record() {
  const auto* first =
      std::ranges::find_if(rest_, [&](char byte) { return !is_padding(byte, dialect_.delimiter); });
  if (first == rest_.end() || *first == '\n') {
    rest_.remove_prefix(std::min<std::size_t>(first - rest_.begin() + 1, rest_.size()));
  } else if (dialect_.format == FileFormat::delimited) {
    if (!split_plain_line()) split_delimited();
  } else {
    split_words();
  }
}

bool RecordSplitter::is_at_delimiter(std::size_t position) const {
  return rest_[position] == dialect_.delimiter &&
         (dialect_.delimiter_tail.empty() || rest_.substr(position + 1).starts_with(dialect_.delimiter_tail));
}

std::string_view RecordSplitter::take_quoted() {
  const std::size_t end = closing_quote(rest_, 1, dialect_);
  if (end == kNone) {
    fail(
        "{}: the quote that opens cell {} is never closed; if quotes are plain text here, set "
        "read.quotes=false",
        place(), cells().size() + 1);
  }
  const std::string_view cell = rest_.substr(1, end - 1);
  rest_.remove_prefix(end + 1);
  while (!rest_.empty() && is_padding(rest_.front(), dialect_.delimiter)) rest_.remove_prefix(1);
  if (!rest_.empty() && !is_at_delimiter(0) && rest_.front() != '\n') {
    fail("{}: text follows the closing quote of cell {}; {}", place(), cells().size() + 1,
         cell.ends_with('\\') ? "if a backslash escapes a quote here, set read.backslashes=true"
                              : "if quotes are plain text here, set read.quotes=false");
  }
  if (std::ranges::none_of(cell, [](char byte) { return byte == '"' || byte == '\n' || byte == '\\'; }))
    return cell;
  next_line_ += std::ranges::count(cell, '\n');
  std::string& plain = unescaped_.emplace_back();
  plain.reserve(cell.size() + 8);
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const std::string_view pair = cell.substr(i, 2);
    if (cell[i] == '"' || (dialect_.has_backslashes && (pair == R"(\")" || pair == R"(\\)"))) ++i;
    if (!cell.substr(i).starts_with("\r\n")) plain += cell[i];
  }
  return plain;
}

// For a line without quotes. Looking at 64 bytes at once saves a mispredicted branch for each cell.
bool RecordSplitter::split_plain_line() {
  const std::string_view line = rest_.substr(0, rest_.find('\n'));
  if (!dialect_.delimiter_tail.empty() || (has_quotes_ && line.find('"') != kNone)) return false;
  const char* start = line.data();
  const auto end_cell = [&](const char* end) { cells_.emplace_back(std::exchange(start, end + 1), end); };
  for (std::size_t first = 0; first < line.size(); first += 64) {
    std::uint64_t places = places_of(dialect_.delimiter, rest_.substr(first, 64));
    if (line.size() - first < 64) places &= (std::uint64_t{1} << (line.size() - first)) - 1;
    for (; places != 0; places &= places - 1) end_cell(line.data() + first + std::countr_zero(places));
  }
  end_cell(line.data() + line.size());
  const bool may_all_be_padded = has_blanks_ || (has_returns_ && line.find('\r') < line.size() - 1);
  for (std::string_view& cell : std::span(cells_).last(may_all_be_padded ? cells().size() : 1)) {
    while (!cell.empty() && is_padding(cell.front(), '\0')) cell.remove_prefix(1);
    while (!cell.empty() && is_padding(cell.back(), '\0')) cell.remove_suffix(1);
  }
  rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
  return true;
}

void RecordSplitter::split_delimited() {
  const char delimiter = dialect_.delimiter;
  const bool has_tail = !dialect_.delimiter_tail.empty();
  while (true) {
    while (!rest_.empty() && is_padding(rest_.front(), delimiter)) rest_.remove_prefix(1);
    std::string_view cell;
    if (dialect_.quotes && rest_.starts_with('"')) {
      cell = take_quoted();
      while (!cell.empty() && is_padding(cell.front(), '\0')) cell.remove_prefix(1);
    } else {
      std::size_t length = 0;
      for (;; ++length) {
        while (length < rest_.size() && rest_[length] != delimiter && rest_[length] != '\n') ++length;
        if (!has_tail || length == rest_.size() || rest_[length] == '\n' || is_at_delimiter(length)) break;
      }
      cell = rest_.substr(0, length);
      rest_.remove_prefix(length);
    }
    while (!cell.empty() && is_padding(cell.back(), '\0')) cell.remove_suffix(1);
    cells_.push_back(cell);
    if (rest_.empty()) return;
    const char ending = rest_.front();
    rest_.remove_prefix(1);
    if (ending == '\n') return;
    if (has_tail) rest_.remove_prefix(dialect_.delimiter_tail.size());
  }
}

void RecordSplitter::split_words() {
  std::string_view line = rest_.substr(0, rest_.find('\n'));
  rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
  line = line.substr(0, line.find('#'));
  while (!line.empty()) {
    std::size_t length = 0;
    while (length < line.size() && !is_padding(line[length], '\0')) ++length;
    // libSVM's files for ranking number their queries there.
    if (length != 0 && (cells().size() != 1 || !line.starts_with("qid:")))
      cells_.push_back(line.substr(0, length));
    line.remove_prefix(std::min(length + 1, line.size()));
  }
}

}  // namespace holdall::detail
