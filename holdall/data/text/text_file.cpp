#include "holdall/data/text/text_file.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/arrow/arrow_source.h"
#include "holdall/data/text/byte_search.h"
#include "holdall/data/text/table_start.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{1} << 19;
constexpr std::size_t kMaxSampleBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxSampleCells = std::size_t{1} << 20;

}  // namespace

Source::Source(const std::filesystem::path& path, ReadOptions options, const Schema* known)
    : options_(std::move(options)), stream_(ByteStream::open(path)) {
  read_more();
  if (stream_->is_table()) {
    dialect_ = {.delimiter = kTableDelimiter, .quotes = false, .is_table = true};
    options_.header = true;
    // Its own numbers have a point.
    if (options_.decimal == DecimalMark::comma) options_.decimal.reset();
    return;
  }
  const std::string_view marked = marked_encoding(pending_);
  if (marked != "UTF-8" && (!marked.empty() || !options_.encoding.empty())) {
    transcoder_.emplace(marked.empty() ? options_.encoding : std::string(marked));
    decode_from(0);
  }
  refuse_binary(pending_, name());
  if (pending_.starts_with("\xef\xbb\xbf")) pending_.erase(0, 3);
  // A last line feed alone may come from an editor that wanted the file to end in one.
  lines_end_in_cr_ = pending_.find('\n') >= pending_.size() - 1 && pending_.find('\r') < pending_.size() - 1;
  unify_line_ends(0);
  // Its first lines may have no ids to tell it by.
  if (known != nullptr && known->format != FileFormat::delimited && !options_.format &&
      to_number(std::string_view(pending_).substr(0, pending_.find_first_of(" \r\n"))))
    options_.format = known->format;
  skip_titles(known);
  dialect_ = sniff_dialect(pending_, options_);
}

Source Source::first_with_rows(std::span<const std::filesystem::path>& files, const ReadOptions& options) {
  while (true) {
    Source source(files.front(), options);
    files = files.subspan(1);
    const std::vector<Cells> rows = source.sample(2);
    if (files.empty() || rows.size() > 1 ||
        !source.options().header.value_or(header_signs(rows) != HeaderSigns::none))
      return source;
  }
}

void Source::read_more() {
  // Doubling keeps the search for the end of a very long record linear.
  const std::size_t start = pending_.size();
  const std::size_t wanted = std::max(kBlockBytes, start);
  at_end_ = stream_->append_to(pending_, wanted) < wanted;
  decode_from(start);
  unify_line_ends(start);
}

void Source::decode_from(std::size_t start) {
  if (!transcoder_) return;
  const std::string bytes = pending_.substr(start);
  pending_.resize(start);
  if (!transcoder_->convert(bytes, at_end_, pending_))
    fail("{}:{}: the line is not {} text", name(), next_line_ + std::ranges::count(pending_, '\n'),
         printable(transcoder_->encoding()));
}

void Source::unify_line_ends(std::size_t start) {
  if (lines_end_in_cr_) std::ranges::replace(std::span(pending_).subspan(start), '\r', '\n');
}

void Source::skip_lines(std::int64_t lines) {
  while (lines > 0 && !(at_end_ && pending_.empty())) {
    std::string_view rest = pending_;
    for (; lines > 0 && !rest.empty(); rest = after_line(rest)) {
      const int ended = rest.find('\n') == std::string_view::npos ? 0 : 1;
      lines -= ended;
      next_line_ += ended;
    }
    pending_.erase(0, pending_.size() - rest.size());
    if (!at_end_ && pending_.size() < kBlockBytes) read_more();
  }
}

void Source::skip_titles(const Schema* known) {
  if (options_.skip_lines) return skip_lines(*options_.skip_lines);
  // Excel takes the separator from such a line.
  if (pending_.starts_with("sep=") && pending_.find_first_of("\r\n") == 5) {
    if (options_.delimiter.empty()) options_.delimiter = pending_[4];
    skip_lines(1);
  }
  const auto lines = static_cast<std::int64_t>(count_title_lines(pending_, options_, known));
  if (lines == 0) return;
  skip_lines(lines);
  options_.header = true;
  log(LogLevel::info, fmt::format("{}: the first {} line(s) lie above the header, and are passed over",
                                  name(), next_line_ - 1));
}

// Of the whole records that are pending, or 0 if it needs more.
std::size_t Source::length_within_limit() const {
  const std::string_view text = pending_;
  const auto limit = static_cast<std::size_t>(options_.max_line_bytes);
  for (std::size_t start = 0; text.size() - start > limit;) {
    const std::string_view window = text.substr(start, limit + 1);
    const std::size_t length = whole_records_length(window, dialect_);
    // The parser will find the stray quote, and skip its line.
    if (length == 0 && options_.skip_bad_lines && window.find('\n') != std::string_view::npos)
      return start + window.find('\n') + 1;
    if (length == 0) {
      fail("{}:{}: the line is longer than read.max_line_bytes ({}), or opens a quote that is never closed",
           name(), next_line_ + std::ranges::count(text.substr(0, start), '\n'), limit);
    }
    start += length;
  }
  return at_end_ ? text.size() : whole_records_length(text, dialect_);
}

std::optional<TextBlock> Source::cut_block() {
  std::size_t length = length_within_limit();
  for (; length == 0 && !at_end_; length = length_within_limit()) read_more();
  if (length == 0) return {};
  TextBlock block{std::move(pending_), next_line_};
  pending_ = block.text.substr(length);
  block.text.resize(length);
  next_line_ += count_of('\n', block.text);
  if (repair_utf8(block.text) && !std::exchange(has_noted_encoding_, true))
    log(LogLevel::info,
        name() +
            ": bytes that are not UTF-8 are read as Windows-1252; read.encoding can name another encoding");
  return block;
}

std::optional<TextBlock> Source::next() {
  if (sampled_.empty()) return cut_block();
  TextBlock block = std::move(sampled_.front());
  sampled_.pop_front();
  return block;
}

std::vector<Cells> Source::sample(std::size_t records) {
  std::vector<Cells> rows;
  std::size_t bytes = 0;
  std::size_t cells = 0;
  const auto wants_more = [&] { return rows.size() < records && cells < kMaxSampleCells; };
  for (std::size_t index = 0; wants_more() && bytes < kMaxSampleBytes; ++index) {
    if (index == sampled_.size()) {
      auto block = cut_block();
      if (!block) break;
      sampled_.push_back(std::move(*block));
    }
    bytes += sampled_[index].text.size();
    RecordSplitter splitter(sampled_[index].text, sampled_[index].first_line, dialect_, name());
    while (wants_more()) {
      try {
        if (!splitter.next()) break;
        if (dialect_.format == FileFormat::delimited && std::ssize(splitter.cells()) > options_.max_columns) {
          fail("{}: the line has {} cells, more than read.max_columns ({})", splitter.place(),
               splitter.cells().size(), options_.max_columns);
        }
      } catch (const ValueError&) {
        // The first line may be the header.
        if (!options_.skip_bad_lines || rows.empty()) throw;
        continue;
      }
      rows.emplace_back(splitter.cells().begin(), splitter.cells().end());
      cells += rows.back().size();
    }
  }
  if (rows.empty()) fail("{} is empty", name());
  fit_header(rows);
  return rows;
}

void Source::fit_header(std::vector<Cells>& rows) const {
  Cells& header = rows.front();
  const auto below = std::span(rows).subspan(1, std::min<std::size_t>(rows.size() - 1, 1000));
  const auto most_have = [&](std::size_t cells) {
    return std::ranges::count(below, cells, &Cells::size) * 10 > std::ssize(below) * 8;
  };
  const bool has_numbers =
      std::ranges::any_of(header, [](const std::string& cell) { return to_number(cell).has_value(); });
  if (dialect_.format != FileFormat::delimited) return;
  if (!options_.header.value_or(!has_numbers)) {
    // A bad first line must not set the width for the others.
    if (options_.skip_bad_lines && !below.empty() && header.size() != below.back().size() &&
        most_have(below.back().size()))
      rows.erase(rows.begin());
    return;
  }
  if (header.back().empty() && most_have(header.size() - 1)) return header.pop_back();
  if (!most_have(header.size() + 1)) return;
  const bool is_last_empty = std::ranges::all_of(
      below, [&](const Cells& row) { return row.size() <= header.size() || row.back().empty(); });
  if (!options_.unnamed_column && !is_last_empty) {
    fail(
        "{}: the lines have {} cells, but the header has {} names. If each line starts with a row number, as "
        "R writes it, set read.unnamed_column=first; if the last cell is the one without a name, "
        "read.unnamed_column=last",
        name(), header.size() + 1, header.size());
  }
  header.emplace(options_.unnamed_column == UnnamedColumn::first ? header.begin() : header.end());
}

}  // namespace holdall::detail
