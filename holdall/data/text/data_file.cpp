#include "holdall/data/text/data_file.h"

#include <algorithm>
#include <utility>

#include "holdall/base/byte_search.h"
#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/text/table_start.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::size_t kMaxSampleBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxSampleCells = std::size_t{1} << 20;

}  // namespace

DataFile::DataFile(std::unique_ptr<ByteStream> stream, ReadOptions options, const Schema* known)
    : options_(std::move(options)),
      stream_(std::move(stream)),
      rules_{.max_line_bytes = static_cast<std::size_t>(options_.max_line_bytes),
             .skips_bad_lines = options_.skip_bad_lines} {
  const bool is_marked = stream_->peek().starts_with(kUtf8Mark);
  if (!options_.encoding.empty()) transcoder_.emplace(options_.encoding);
  read_more();
  if (is_marked && !pending_.starts_with(kUtf8Mark))
    fail("{}:1: the file is marked as UTF-8, but read.encoding is {}; set read.encoding=UTF-8", name(),
         printable(options_.encoding));
  refuse_binary(pending_, name());
  if (pending_.starts_with(kUtf8Mark)) pending_.erase(0, kUtf8Mark.size());
  // A last line feed alone may come from an editor that wanted the file to end in one.
  rules_.lines_end_in_cr =
      pending_.find('\n') >= pending_.size() - 1 && pending_.find('\r') < pending_.size() - 1;
  unify_line_ends(0);
  // Its first lines may have no ids to tell it by.
  if (known != nullptr && known->format != FileFormat::delimited && !options_.format &&
      to_number(std::string_view(pending_).substr(0, pending_.find_first_of(" \r\n"))))
    options_.format = known->format;
  skip_titles(known);
  rules_.dialect = sniff_dialect(pending_, options_);
}

void DataFile::read_more() {
  // Doubling keeps the search for the end of a very long record linear.
  const std::size_t start = pending_.size();
  const std::size_t wanted = std::max(rules_.block_bytes, start);
  const std::size_t got = stream_->append_to(pending_, wanted);
  bytes_read_ += got;
  at_end_ = got < wanted;
  decode_from(start);
  unify_line_ends(start);
}

void DataFile::decode_from(std::size_t start) {
  if (!transcoder_) return;
  const std::string bytes = pending_.substr(start);
  pending_.resize(start);
  if (!transcoder_->convert(bytes, at_end_, pending_))
    fail("{}:{}: the line is not {} text, which read.encoding says that it is", name(),
         next_line_ + std::ranges::count(pending_, '\n'), printable(transcoder_->encoding()));
}

void DataFile::unify_line_ends(std::size_t start) {
  if (rules_.lines_end_in_cr) std::ranges::replace(std::span(pending_).subspan(start), '\r', '\n');
}

void DataFile::skip_lines(std::int64_t lines) {
  while (lines > 0 && !(at_end_ && pending_.empty())) {
    std::string_view rest = pending_;
    for (; lines > 0 && !rest.empty(); rest = after_line(rest)) {
      const int ended = rest.find('\n') == std::string_view::npos ? 0 : 1;
      lines -= ended;
      next_line_ += ended;
    }
    pending_.erase(0, pending_.size() - rest.size());
    if (!at_end_ && pending_.size() < kTextBlockBytes) read_more();
  }
}

void DataFile::skip_titles(const Schema* known) {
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
std::size_t DataFile::length_within_limit() const {
  const auto [length, is_before_long_line] = block_end(pending_, rules_, at_end_);
  if (is_before_long_line)
    fail_long_line(name(), next_line_ + std::count(pending_.data(), pending_.data() + length, '\n'), rules_);
  return length;
}

TextRest DataFile::leave_rest() {
  at_end_ = true;
  return {bytes_read_, std::exchange(pending_, {}), next_line_, rules_};
}

std::optional<TextBlock> DataFile::cut_block() {
  std::size_t length = length_within_limit();
  for (; length == 0 && !at_end_; length = length_within_limit()) read_more();
  if (length == 0) return {};
  TextBlock block{std::move(pending_), next_line_};
  pending_ = block.text.substr(length);
  block.text.resize(length);
  check_is_utf8(block, name());
  next_line_ += count_of('\n', block.text);
  return block;
}

std::optional<TextBlock> DataFile::next() {
  if (sampled_.empty()) return cut_block();
  TextBlock block = std::move(sampled_.front());
  sampled_.pop_front();
  return block;
}

std::vector<Cells> DataFile::sample(std::size_t records) {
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
    RecordSplitter splitter(sampled_[index].text, sampled_[index].first_line, rules_.dialect, name());
    while (wants_more()) {
      try {
        if (!splitter.next()) break;
        if (rules_.dialect.format == FileFormat::delimited &&
            std::ssize(splitter.cells()) > options_.max_columns) {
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
  // A block is held by column, so a wide file's needs enough rows.
  if (rules_.dialect.format == FileFormat::delimited)
    rules_.block_bytes = std::max(kTextBlockBytes, 512 * rows.front().size());
  return rows;
}

void DataFile::fit_header(std::vector<Cells>& rows) const {
  Cells& header = rows.front();
  const auto below = std::span(rows).subspan(1, std::min<std::size_t>(rows.size() - 1, 1000));
  const auto most_have = [&](std::size_t cells) {
    return std::ranges::count(below, cells, &Cells::size) * 10 > std::ssize(below) * 8;
  };
  const bool has_numbers =
      std::ranges::any_of(header, [](const std::string& cell) { return to_number(cell).has_value(); });
  if (rules_.dialect.format != FileFormat::delimited) return;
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
