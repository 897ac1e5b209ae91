#include "holdall/data/reading/input_share.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/data/arrow/table_files.h"
#include "holdall/data/reading/file_descriptions.h"
#include "holdall/data/text/decompression.h"
#include "holdall/data/text/text_range.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

std::string bytes_at(const File& file, std::uint64_t offset, std::size_t count) {
  std::string bytes(std::min<std::uint64_t>(count, file.size() - offset), '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// A rank must not read what it has no need for, so this takes only a few bytes from a few places.
std::uint64_t sample_checksum(const File& file) {
  constexpr std::size_t kPlaces = 4;
  constexpr std::size_t kBytes = 128;
  std::uint64_t checksum = 0;
  for (std::size_t place = 0; place < kPlaces; ++place) {
    const std::uint64_t last = file.size() - std::min<std::uint64_t>(file.size(), kBytes);
    const std::string bytes = bytes_at(file, last * place / (kPlaces - 1), kBytes);
    checksum = hash_of(std::as_bytes(std::span(bytes)), checksum);
  }
  return checksum;
}

// What precedes a piece's bytes on their way to the rank that parses it.
struct PieceHeader {
  std::uint64_t file = 0;
  std::int64_t number = 0;
  std::int64_t first_line = 0;
  std::uint64_t has_header = 0;
  std::uint64_t bytes = 0;
};

}  // namespace

class InputShare::DealtSource final : public Source {
 public:
  DealtSource(SharedFile& file, SourceInfo info, const Spill& spill)
      : file_(file), info_(std::move(info)), spill_(spill) {}

  const SourceInfo& info() const override { return info_; }
  double share_read() const override {
    return file_.dealt.empty()
               ? 1
               : static_cast<double>(file_.dealt.begin()->first) / static_cast<double>(file_.pieces);
  }

  std::unique_ptr<SourcePiece> next() override {
    if (file_.dealt.empty()) return nullptr;
    const auto [number, its] = *file_.dealt.begin();
    file_.dealt.erase(number);
    std::string bytes;
    // The parser appends a few bytes.
    bytes.reserve(its.extent.bytes + 8);
    bytes.resize(its.extent.bytes);
    spill_.read(its.extent, bytes.data());
    spill_.release(its.extent);
    std::unique_ptr<SourcePiece> piece;
    if (file_.kind == Kind::table) {
      piece = serialised_piece(std::move(bytes));
    } else {
      TextBlock text{std::move(bytes), its.first_line};
      check_is_utf8(text, info_.name);
      piece = text_piece(std::move(text), file_.layout, its.has_header);
    }
    piece->is_first = number == 0;
    piece->is_last = number + 1 == file_.pieces;
    return piece;
  }

 private:
  SharedFile& file_;
  SourceInfo info_;
  const Spill& spill_;
};

InputShare::InputShare(const Inputs& inputs, const ReadOptions& options, const Ranks& ranks,
                       const std::string& temp_dir, const ProgressHandler& progress)
    : inputs_(inputs),
      options_(options),
      group_(ranks.group()),
      progress_(progress),
      spill_(temp_dir),
      files_(inputs.size()),
      loads_(group_.size()) {
  compare_files();
  std::vector<std::uint8_t> kinds(files_.size());
  on_all_or_none(group_, "look_at_files()", [&] {
    for (std::size_t position = group_.rank(); position < files_.size(); position += group_.size()) {
      const std::string start = bytes_at(File::open(inputs_[position].path), 0, kSignatureBytes);
      const Kind kind = starts_table_file(start)                         ? Kind::table
                        : is_packed(start) || !options_.encoding.empty() ? Kind::packed
                                                                         : Kind::plain;
      kinds[position] = static_cast<std::uint8_t>(kind);
    }
  });
  ranks.sum_each(kinds);
  for (std::size_t position = 0; position < files_.size(); ++position)
    files_[position].kind = static_cast<Kind>(kinds[position]);
}

void InputShare::compare_files() {
  constexpr std::size_t kSampledFiles = 8;
  std::uint64_t checksum = 0;
  on_all_or_none(group_, "measure_files()", [&] {
    for (std::size_t position = 0; position < files_.size(); ++position) {
      const File file = File::open(inputs_[position].path);
      files_[position].size = file.size();
      checksum = add_coordinate(checksum, file.size());
      if (position % (files_.size() / kSampledFiles + 1) == 0)
        checksum = add_coordinate(checksum, sample_checksum(file));
    }
  });
  Ranks(group_).verify(checksum, inputs_.front().name());
}

std::shared_ptr<Source> InputShare::open(std::size_t position, const Schema* known) {
  SharedFile& file = files_[position];
  if (known != nullptr) read_all(known);
  if (!file.is_open) file.kind == Kind::table ? read_tables() : open_texts(std::span(&position, 1), known);
  if (!file.info) return nullptr;
  auto source = std::make_shared<DealtSource>(file, *file.info, spill_);
  file.info->first_rows = {};
  return source;
}

void InputShare::read_all(const Schema* known) {
  if (std::exchange(is_read_, true)) return;
  std::vector<std::size_t> texts;
  for (std::size_t position = 0; position < files_.size(); ++position) {
    if (files_[position].kind != Kind::table && !files_[position].is_open) texts.push_back(position);
  }
  open_texts(texts, known);
  read_text_ranges();
  read_tables();
  deal_pieces();
}

// Until `read_all`, a file stays open, so that the others need not wait while one rank reads all of it.
void InputShare::open_texts(std::span<const std::size_t> positions, const Schema* known) {
  std::vector<ByteRange> starts;
  for (const std::size_t position : positions) {
    SharedFile& file = files_[position];
    file.is_open = true;
    const bool is_whole = file.kind == Kind::packed || file.size < kTextBlockBytes + 2 * kLeastRangeBytes;
    starts.push_back({position, 0, is_whole ? file.size : kTextBlockBytes});
  }
  assign_whole_ranges(starts, loads_);
  std::vector<FileDescription> own;
  on_all_or_none(group_, "open_files()", [&] {
    for (std::size_t position = 0; is_read_ && position < files_.size(); ++position) read_opened(position);
    for (const ByteRange& start : starts) {
      SharedFile& file = files_[start.file];
      if (start.rank != group_.rank()) continue;
      file.opened = open_text_file(inputs_[start.file], options_, known);
      if (!file.opened) continue;
      FileDescription& its =
          own.emplace_back(FileDescription{start.file, file.opened->info(), file.opened->layout().dialect});
      if (file.kind == Kind::plain && file.opened->bytes_read() + 2 * kLeastRangeBytes <= file.size)
        its.rest = file.opened->leave_rest();
      // Only the first file, and one without a header that lacks columns, is judged by more than one row.
      const bool needs_rows =
          known == nullptr || (!its.info.has_header && its.info.columns.size() < known->columns.size());
      if (!needs_rows && its.info.first_rows.size() > 1) its.info.first_rows.resize(1);
      if (is_read_) read_opened(start.file);
    }
  });
  share_descriptions(own);
}

void InputShare::read_opened(std::size_t position) {
  const std::unique_ptr<TextSource> source = std::move(files_[position].opened);
  if (!source) return;
  while (const std::optional<TextSource::Unparsed> next = source->next_unparsed()) {
    files_[position].read[0].push_back({spill_.append(std::as_bytes(std::span(next->block.text))),
                                        next->block.first_line, next->has_header});
    note_progress(position, source->share_read());
  }
}

void InputShare::share_descriptions(std::span<const FileDescription> own) {
  for (const std::string& bytes : all_gather_texts(group_, "describe_files()", serialise(own))) {
    for (FileDescription& its : deserialise_descriptions(bytes)) {
      SharedFile& file = files_[its.position];
      // Each range of a table describes it, and some have no rows.
      if (file.info && file.info->has_rows) continue;
      its.info.name = inputs_[its.position].name();
      file.layout = {std::move(its.dialect), its.info.name, its.info.columns.size(), its.info.has_header};
      file.info = std::move(its.info);
      file.rest = std::move(its.rest);
    }
  }
}

void InputShare::read_text_ranges() {
  std::vector<ByteRange> ranges;
  for (std::size_t position = 0; position < files_.size(); ++position) {
    if (const auto& rest = files_[position].rest)
      ranges.push_back({position, rest->offset, files_[position].size});
  }
  if (ranges.empty()) return;
  ranges = split_ranges(ranges, loads_);
  const auto rest_of = [&](const ByteRange& range) { return files_[range.file].rest.value_or(TextRest()); };
  // By position among the ranges. This rank's are consecutive.
  std::map<std::size_t, TextRange> own;
  on_all_or_none(group_, "read_ranges()", [&] {
    for (std::size_t index = 0; index < ranges.size(); ++index) {
      const ByteRange& range = ranges[index];
      if (range.rank != group_.rank()) continue;
      const std::uint64_t size = files_[range.file].size;
      const std::unique_ptr<ByteStream> stream =
          ByteStream::open_range(inputs_[range.file].path, size, range.begin, range.end);
      own.try_emplace(index, rest_of(range).rules, range.end == size, spill_,
                      [&](std::string& text, std::size_t count) {
                        stream->append_to(text, count);
                        note_progress(range.file, stream->share_read());
                      });
    }
  });

  // Each round settles at least one more range of each file, and as a rule the first settles all.
  for (int has_changed = 1; has_changed != 0;) {
    const std::vector<std::string> tails =
        all_gather_texts(group_, "share_tails()", own.empty() ? "" : own.rbegin()->second.tail());
    has_changed = 0;
    on_all_or_none(group_, "follow_ranges()", [&] {
      for (auto& [index, text] : own) {
        const TextRest rest = rest_of(ranges[index]);
        const bool is_first = ranges[index].begin == rest.offset;
        if (text.follow(is_first ? rest.carry : tails[ranges[index - 1].rank])) has_changed = 1;
      }
    });
    has_changed = all_reduce(group_, has_changed);
  }

  // For each range, its line breaks, and whether a long line follows those.
  std::vector<std::int64_t> counts(2 * ranges.size());
  for (const auto& [index, text] : own) {
    for (const TextRange::Block& block : text.blocks()) counts[2 * index] += block.line_breaks;
    counts[2 * index + 1] = text.has_long_line() ? 1 : 0;
  }
  group_.all_reduce(counts).wait();
  std::int64_t line = 0;
  for (std::size_t index = 0; index < ranges.size(); line += counts[2 * index++]) {
    const ByteRange& range = ranges[index];
    const TextRest rest = rest_of(range);
    if (range.begin == rest.offset) line = rest.first_line;
    if (counts[2 * index + 1] != 0)
      fail_long_line(inputs_[range.file].name(), line + counts[2 * index], rest.rules);
    if (range.rank != group_.rank()) continue;
    for (std::int64_t first_line = line; const TextRange::Block& block : own.at(index).blocks()) {
      files_[range.file].read[range.begin].push_back({block.extent, first_line});
      first_line += block.line_breaks;
    }
  }
}

void InputShare::read_tables() {
  std::vector<ByteRange> ranges;
  for (std::size_t position = 0; position < files_.size(); ++position) {
    SharedFile& file = files_[position];
    if (file.kind == Kind::table && !std::exchange(file.is_open, true))
      ranges.push_back({position, 0, file.size});
  }
  if (ranges.empty()) return;
  ranges = split_ranges(ranges, loads_);
  std::erase_if(ranges, [&](const ByteRange& range) { return range.rank != group_.rank(); });
  std::vector<FileDescription> own;
  on_all_or_none(group_, "read_tables()", [&] {
    if (ranges.empty()) return;
    std::vector<TableRange> wanted;
    wanted.reserve(ranges.size());
    for (const ByteRange& range : ranges)
      wanted.push_back({inputs_[range.file].path, range.begin, range.end});
    TableFiles tables(wanted, inputs_[ranges.front().file].name());
    for (const ByteRange& range : ranges) {
      const std::unique_ptr<TableFile> table =
          tables.open_next(inputs_[range.file].path, inputs_[range.file].name());
      own.push_back({range.file, table->info()});
      while (const std::optional<std::string> bytes = table->next_serialised()) {
        files_[range.file].read[range.begin].push_back({spill_.append(std::as_bytes(std::span(*bytes)))});
        note_progress(range.file, -1);
      }
    }
  });
  share_descriptions(own);
}

void InputShare::deal_pieces() {
  struct Run {
    auto operator<=>(const Run&) const = default;
    std::uint64_t file;
    std::uint64_t start;
    std::int64_t pieces;
  };
  std::vector<Run> runs;
  for (std::size_t position = 0; position < files_.size(); ++position) {
    SharedFile& file = files_[position];
    if (!file.info || !file.info->has_rows) file.read.clear();
    for (const auto& [start, pieces] : file.read) runs.push_back({position, start, std::ssize(pieces)});
  }
  runs = all_gather(group_, "count_pieces()", std::move(runs));
  std::ranges::sort(runs);

  struct Outgoing {
    PieceHeader header;
    Spill::Extent extent;
    int rank;
  };
  std::deque<Outgoing> outgoing;
  std::int64_t dealt = 0;
  for (const Run& run : runs) {
    SharedFile& file = files_[run.file];
    for (std::int64_t index = 0; file.read.contains(run.start) && index < run.pieces; ++index) {
      const Piece& piece = file.read[run.start][index];
      const std::int64_t number = file.pieces + index;
      const auto rank = static_cast<int>((dealt + index) % group_.size());
      if (rank == group_.rank()) {
        file.dealt.emplace(number, piece);
      } else {
        outgoing.push_back(
            {{run.file, number, piece.first_line, piece.has_header ? 1U : 0U, piece.extent.bytes},
             piece.extent,
             rank});
      }
    }
    file.read.erase(run.start);
    file.pieces += run.pieces;
    dealt += run.pieces;
  }

  constexpr std::size_t kPiecesPerRound = 8;
  Exchange exchange;
  std::vector<std::vector<std::byte>> parts(group_.size());
  for (std::size_t left = all_reduce(group_, outgoing.size(), distributed::ReduceOp::max); left != 0;
       left -= std::min(left, kPiecesPerRound)) {
    or_abort(group_, [&] {
      for (std::size_t count = 0; count < kPiecesPerRound && !outgoing.empty();
           ++count, outgoing.pop_front()) {
        const auto& [header, extent, rank] = outgoing.front();
        const std::size_t start = parts[rank].size();
        parts[rank].resize(start + sizeof header + extent.bytes);
        std::memcpy(&parts[rank][start], &header, sizeof header);
        spill_.read(extent, parts[rank].data() + start + sizeof header);
        spill_.release(extent);
      }
      exchange.start_all_to_all(group_, "deal_pieces()",
                                std::vector<std::span<const std::byte>>(parts.begin(), parts.end()), nullptr);
      exchange.wait();
      for (int rank = 0; rank < group_.size(); ++rank) {
        PieceHeader header;
        for (auto rest = exchange.from(rank); !rest.empty();
             rest = rest.subspan(sizeof header + header.bytes)) {
          std::memcpy(&header, rest.data(), sizeof header);
          files_[header.file].dealt[header.number] = {
              spill_.append(rest.subspan(sizeof header, header.bytes)), header.first_line,
              header.has_header != 0};
        }
        // With many ranks, each part is seldom used.
        group_.size() <= static_cast<int>(kPiecesPerRound) ? parts[rank].clear()
                                                           : std::vector<std::byte>().swap(parts[rank]);
      }
    });
  }
}

void InputShare::note_progress(std::size_t position, double share) const {
  if (progress_) progress_({"fetching " + inputs_[position].name(), share, 0});
}

}  // namespace holdall::detail
