#include "holdall/data/text/sniff.h"

#include <algorithm>
#include <array>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/text/table_start.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/sparse_cells.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr int kLinesToSniff = 50;

FileFormat sniff_format(std::string_view start) {
  RecordSplitter records(start.substr(0, start.find('\0')), 1, {.format = FileFormat::libfm}, "");
  for (int line = 0; line < kLinesToSniff && records.next(); ++line) {
    const auto cells = records.cells();
    // A line to be predicted may lack its label.
    const bool has_label = to_number(cells[0]).has_value();
    if (has_label && cells.size() == 1) continue;
    const auto first =
        cells.subspan(has_label ? 1 : 0).first(std::min<std::size_t>(cells.size() - (has_label ? 1 : 0), 2));
    if (std::ranges::all_of(first, [](auto cell) { return to_libffm_cell(cell).has_value(); }))
      return FileFormat::libffm;
    // With a label, a bad later cell gets the libFM reader's message.
    if (to_libfm_cell(first.front()) && (has_label || to_libfm_cell(first.back()))) return FileFormat::libfm;
    break;
  }
  return FileFormat::delimited;
}

// Higher is better: whether the delimiter splits the first line, and whether most lines agree with it.
std::pair<bool, bool> delimiter_score(std::string_view start, const Dialect& dialect) {
  RecordSplitter records(start, 1, dialect, "");
  std::size_t first = 0;
  int lines = 0;
  int agreeing = 0;
  try {
    for (; lines < kLinesToSniff && records.next(); ++lines) {
      if (lines == 0) first = records.cells().size();
      agreeing += records.cells().size() == first ? 1 : 0;
    }
  } catch (const ValueError&) {
    // Quotes that make no sense count against this delimiter. If it wins anyway, reading reports them.
    ++lines;
  }
  return {first > 1, agreeing * 10 > lines * 8};
}

bool is_measure(std::string_view cell) { return is_any_number(to_amount(cell).number) || is_date(cell); }

// Words with spaces between them may as well be one column, so it takes numbers to tell.
bool has_spaced_numbers(std::string_view start) {
  const auto starts_with_number = [](std::string_view text) {
    return to_number(text.substr(0, text.find(' '))).has_value();
  };
  if (starts_with_number(start)) return true;
  const std::string_view line = after_line(start).substr(0, after_line(start).find_first_of("\r\n"));
  return starts_with_number(line) && starts_with_number(line.substr(line.rfind(' ') + 1));
}

Dialect delimited_by(char delimiter, std::string tail, const ReadOptions& options) {
  return {.delimiter = delimiter,
          .quotes = options.quotes,
          .delimiter_tail = std::move(tail),
          .has_backslashes = options.backslashes};
}

Dialect sniff_delimiter(std::string_view start, const ReadOptions& options) {
  const auto score = [&](const Dialect& dialect) { return delimiter_score(start, dialect); };
  const auto by = [&](char delimiter, const char* tail = "") {
    return delimited_by(delimiter, tail, options);
  };
  // A tie goes to the earlier one, as commas and bars also occur inside cells.
  const Dialect best =
      std::ranges::max(std::array{by('\t'), by(';'), by(','), by(':', ":"), by('|')}, {}, score);
  if (score(by(' ')) > std::max(score(best), std::pair(true, false)) && has_spaced_numbers(start))
    return by(' ');
  return score(best).first ? best : by(',');
}

}  // namespace

void refuse_binary(std::string_view start, const std::string& file) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kSignatures = {{
      {"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"},
      {"\xff\xff\xff\xff", "an Arrow stream; write it as an Arrow or Parquet file"},
      {"PAR1\x15", "Parquet data, which cannot be read from a pipe or an archive; give the file itself"},
      {"ARROW1", "Arrow data, which cannot be read from a pipe or an archive; give the file itself"},
  }};
  for (const auto& [signature, what] : kSignatures) {
    if (start.starts_with(signature)) fail("{} is {}", file, what);
  }
  if (start.substr(0, std::min<std::size_t>(start.find('\n'), 512)).find('\0') != std::string_view::npos) {
    fail("{}:1: the line holds NUL bytes, so it is not UTF-8 text; if it is UTF-16, set read.encoding=UTF-16",
         file);
  }
}

Dialect sniff_dialect(std::string_view start, const ReadOptions& options) {
  const bool has_delimited_options = !options.delimiter.empty() || options.header.value_or(false);
  const FileFormat format =
      options.format.value_or(has_delimited_options ? FileFormat::delimited : sniff_format(start));
  if (format != FileFormat::delimited) {
    if (has_delimited_options) fail("libFM and libFFM files have no delimiter and no header");
    return {.format = format, .delimiter = '\0'};
  }
  if (options.delimiter.empty()) return sniff_delimiter(start, options);
  const std::string delimiter =
      options.delimiter == "tab" || options.delimiter == "\\t" ? "\t" : options.delimiter;
  const auto is_word_letter = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '\\'; };
  if (delimiter.find_first_of("\"\r\n") != std::string::npos || delimiter.size() > 8 ||
      (delimiter.size() > 1 &&
       (delimiter != trim(delimiter) || std::ranges::any_of(delimiter, is_word_letter))))
    fail(
        R"(read.delimiter must be "tab", one character other than a quote, or a few signs such as "::", not {})",
        quote(options.delimiter));
  return delimited_by(delimiter.front(), delimiter.substr(1), options);
}

HeaderSigns header_signs(std::span<const Cells> rows) {
  const Cells& first = rows.front();
  const auto rest = rows.subspan(1, std::min<std::size_t>(rows.size() - 1, 1000));
  bool could_be_names = true;
  std::size_t words_over_numbers = 0;
  std::size_t numbers_over_numbers = 0;
  // pandas numbers the columns of a frame that has no names.
  bool counts_from_zero = first.size() >= 3;
  for (std::size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    counts_from_zero = counts_from_zero && cell == std::to_string(column);
    std::size_t numbers = 0;
    std::size_t words = 0;
    bool recurs = false;
    for (const Cells& row : rest) {
      if (column >= row.size() || is_missing_number(row[column])) continue;
      ++(to_short_flag(row[column]) || is_measure(row[column]) ? numbers : words);
      recurs = recurs || row[column] == cell;
    }
    const bool is_word = !is_measure(cell) && !is_missing_number(cell) && !is_infinity(cell) && !recurs;
    // Hexadecimal ids are sometimes all digits, so a few rows prove little unless the word is no such id.
    const bool is_hex = cell.size() >= 6 && cell.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (numbers > 0 && words * 50 <= numbers) {
      if (is_word && label_name_rank(cell) > 0) return HeaderSigns::strong;
      words_over_numbers += is_word && !is_hex && (!to_short_flag(cell) || rest.size() > 20) ? 1 : 0;
      numbers_over_numbers += is_measure(cell) ? 1 : 0;
    }
    could_be_names = could_be_names && ((is_word && !to_short_flag(cell)) || (column == 0 && cell.empty()));
  }
  if (words_over_numbers > 0 && words_over_numbers >= numbers_over_numbers) return HeaderSigns::strong;
  return could_be_names || counts_from_zero ? HeaderSigns::weak : HeaderSigns::none;
}

}  // namespace holdall::detail
