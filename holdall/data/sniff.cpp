#include "holdall/data/sniff.h"

#include <algorithm>
#include <array>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/cells.h"

namespace holdall::detail {
namespace {

using namespace std::string_view_literals;

constexpr int kLinesToSniff = 50;

bool looks_like_libfm(std::string_view start) {
  RecordSplitter records(start, 1, {.format = FileFormat::libfm}, "");
  for (int line = 0; line < kLinesToSniff && records.next(); ++line) {
    const auto& cells = records.cells();
    if (to_libfm_cell(cells[0])) return cells.size() == 1 || to_libfm_cell(cells[1]);
    if (!to_number(cells[0])) return false;
    // The second test lets a bad first cell, or libFFM's, get the libFM reader's message.
    if (cells.size() > 1)
      return to_libfm_cell(cells[1]) || to_libfm_cell(cells[1].substr(cells[1].find(':') + 1));
  }
  return false;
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

bool starts_with_number(std::string_view text) {
  return to_number(text.substr(0, text.find(' '))).has_value();
}

}  // namespace

void refuse_binary(std::string_view start, const std::string& file) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kSignatures = {{
      {"\xff\xfe", "UTF-16 text; save it as UTF-8"},
      {"\xfe\xff", "UTF-16 text; save it as UTF-8"},
      {"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save it as CSV"},
      {"PAR1\x15", "a Parquet file; export it as CSV"},
      {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"},
      {"BZh91AY", "compressed with bzip2; unpack it, or use gzip"},
      {"\xfd\x37zXZ", "compressed with xz; unpack it, or use gzip"},
      {"\x1f\x8b", "gzipped twice; unpack it once"},
  }};
  for (const auto& [signature, what] : kSignatures) {
    if (start.starts_with(signature)) fail("{} is {}", file, what);
  }
  if (start.substr(0, 512).find('\0') != std::string_view::npos) {
    fail("{} holds NUL bytes, so it is binary or UTF-16; Holdall reads CSV, TSV and libFM text", file);
  }
}

Dialect sniff_dialect(std::string_view start, const ReadOptions& options) {
  Dialect dialect{.quotes = options.quotes};
  const bool delimited_options = !options.delimiter.empty() || options.header.value_or(false);
  if (options.format == FileFormat::libfm && delimited_options)
    fail("libFM files have no delimiter and no header");
  if (options.format ? options.format == FileFormat::libfm : !delimited_options && looks_like_libfm(start)) {
    return {.format = FileFormat::libfm, .delimiter = '\0'};
  }
  if (options.delimiter == "tab" || options.delimiter == "\\t") {
    dialect.delimiter = '\t';
  } else if (options.delimiter.size() == 1 &&
             "\"\r\n"sv.find(options.delimiter[0]) == std::string_view::npos) {
    dialect.delimiter = options.delimiter[0];
  } else if (!options.delimiter.empty()) {
    fail("read.delimiter must be \"tab\" or one character other than a quote, not {}",
         quote(options.delimiter));
  } else {
    const auto score = [&](char delimiter) {
      return delimiter_score(start, {.delimiter = delimiter, .quotes = options.quotes});
    };
    // A tie goes to the earlier one, as commas and bars also occur inside cells.
    dialect.delimiter = std::ranges::max(std::array{'\t', ';', ',', '|'}, {}, score);
    if (score(' ') > std::max(score(dialect.delimiter), std::pair(true, false)) && starts_with_number(start))
      return {.delimiter = ' ', .quotes = options.quotes};
    if (!score(dialect.delimiter).first) dialect.delimiter = ',';
  }
  return dialect;
}

int label_name_rank(std::string_view name) {
  const std::string lower = lowercase(name);
  if (lower == "label" || lower == "click" || lower == "target") return 2;
  return lower == "clicked" || lower == "is_click" || lower == "y" || lower == "rating" ? 1 : 0;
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
      if (column >= row.size() || is_missing(row[column])) continue;
      ++(to_label(row[column]) ? numbers : words);
      recurs = recurs || row[column] == cell;
    }
    const bool is_word = !to_number(cell) && !is_missing(cell) && !is_infinity(cell) && !recurs;
    // Hexadecimal ids are sometimes all digits, so a few rows prove little unless the word is no such id.
    const bool is_hex = cell.size() >= 6 && cell.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (numbers > 0 && words * 50 <= numbers) {
      if (is_word && label_name_rank(cell) > 0) return HeaderSigns::strong;
      words_over_numbers += is_word && !is_hex && (!to_label(cell) || rest.size() > 20) ? 1 : 0;
      numbers_over_numbers += to_number(cell) ? 1 : 0;
    }
    could_be_names = could_be_names && ((is_word && !to_label(cell)) || (column == 0 && cell.empty()));
  }
  if (words_over_numbers > 0 && words_over_numbers >= numbers_over_numbers) return HeaderSigns::strong;
  return could_be_names || counts_from_zero ? HeaderSigns::weak : HeaderSigns::none;
}

}  // namespace holdall::detail
