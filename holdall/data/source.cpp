#include "holdall/data/source.h"

#include <algorithm>
#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{1} << 19;
constexpr std::size_t kMaxSampleBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxSampleCells = std::size_t{1} << 20;

// Bytes that are not UTF-8 are taken as Windows-1252, in which Excel saves CSV, and which includes Latin-1.
void convert_to_utf8(std::string& text) {
  unsigned char high_bits = 0;
  for (const char letter : text) high_bits |= static_cast<unsigned char>(letter);
  if (high_bits < 0x80 || is_utf8(text)) return;
  constexpr std::u16string_view kFrom0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kFrom0x80.size() == 32);
  std::string converted;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t length = utf8_length(rest);
    converted += rest.substr(0, length);
    if (length == 0) {
      const auto byte = static_cast<unsigned char>(rest.front());
      const unsigned code = byte < 0xA0 ? kFrom0x80[byte - 0x80] : byte;
      if (code >= 0x800) converted += static_cast<char>(0xE0 | (code >> 12));
      converted += static_cast<char>(code >= 0x800 ? 0x80 | ((code >> 6) & 0x3F) : 0xC0 | (code >> 6));
      converted += static_cast<char>(0x80 | (code & 0x3F));
    }
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  text = std::move(converted);
}

}  // namespace

Source::Source(const std::filesystem::path& path, const ReadOptions& options)
    : options_(options), stream_(path) {
  read_more();
  refuse_binary(pending_, name());
  if (pending_.starts_with("\xef\xbb\xbf")) pending_.erase(0, 3);
  // A last line feed alone may come from an editor that wanted the file to end in one.
  lines_end_in_cr_ = pending_.find('\n') >= pending_.size() - 1 && pending_.find('\r') < pending_.size() - 1;
  if (lines_end_in_cr_) std::ranges::replace(pending_, '\r', '\n');
  dialect_ = sniff_dialect(pending_, options_);
}

void Source::read_more() {
  // Doubling keeps the search for the end of a very long record linear.
  const std::size_t start = pending_.size();
  const std::size_t wanted = std::max(kBlockBytes, start);
  at_end_ = stream_.append_to(pending_, wanted) < wanted;
  if (lines_end_in_cr_) std::ranges::replace(std::span(pending_).subspan(start), '\r', '\n');
}

void Source::refuse_long_lines(std::string_view text) const {
  const auto limit = static_cast<std::size_t>(options_.max_line_bytes);
  for (std::size_t start = 0; text.size() - start > limit;) {
    const std::size_t length = whole_records_length(text.substr(start, limit + 1), dialect_);
    if (length == 0) {
      fail("{}:{}: the line is longer than read.max_line_bytes ({}), or opens a quote that is never closed",
           name(), next_line_ + std::ranges::count(text.substr(0, start), '\n'), limit);
    }
    start += length;
  }
}

std::optional<TextBlock> Source::cut_block() {
  std::size_t length = 0;
  while (true) {
    refuse_long_lines(pending_);
    length = at_end_ ? pending_.size() : whole_records_length(pending_, dialect_);
    if (length != 0 || at_end_) break;
    read_more();
  }
  if (length == 0) return {};
  TextBlock block{std::move(pending_), next_line_};
  pending_ = block.text.substr(length);
  block.text.resize(length);
  next_line_ += std::count(block.text.begin(), block.text.end(), '\n');
  if (const std::size_t nul = block.text.find('\0'); nul != std::string::npos) {
    fail("{}:{}: the line holds a NUL byte, so the file is damaged or is not text", name(),
         block.first_line + std::ranges::count(std::string_view(block.text).substr(0, nul), '\n'));
  }
  convert_to_utf8(block.text);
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
    while (wants_more() && splitter.next()) {
      if (dialect_.format == FileFormat::delimited && std::ssize(splitter.cells()) > options_.max_columns) {
        fail("{}: the line has {} cells, more than read.max_columns ({})", splitter.place(),
             splitter.cells().size(), options_.max_columns);
      }
      rows.emplace_back(splitter.cells().begin(), splitter.cells().end());
      cells += rows.back().size();
    }
  }
  if (rows.empty()) fail("{} is empty", name());
  return rows;
}

}  // namespace holdall::detail
