#include "holdall/data/text/text_source.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <utility>

#include "holdall/base/byte_search.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/text/cell_columns.h"
#include "holdall/data/text/decompression.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/sparse_cells.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

class TextPiece final : public SourcePiece {
 public:
  TextPiece(TextBlock text, const TextLayout& layout, bool starts_with_header)
      : text_(std::move(text)), layout_(layout), starts_with_header_(starts_with_header) {}

  std::uint64_t checksum() override { return hash_of(std::as_bytes(std::span(text_.text)), 0); }

  ColumnBlock decode(const DecodeOptions& options, std::string& warning) override {
    // `CellColumns` reads eight bytes from each cell's start.
    text_.text.append(8, '\0');
    const std::string_view text(text_.text.data(), text_.text.size() - 8);
    RecordSplitter records(text, text_.first_line, layout_.dialect, layout_.file);
    if (starts_with_header_) records.next();
    return layout_.dialect.format == FileFormat::delimited ? decode_delimited(records, options, warning)
                                                           : decode_sparse(records, options);
  }

 private:
  // `add_row()` takes the current record and returns whether it is a row. `add_empty_row()` stands in for a
  // malformed one.
  template <class AddRow, class AddEmptyRow>
  ColumnBlock for_each_record(RecordSplitter& records, const DecodeOptions& options, const AddRow& add_row,
                              const AddEmptyRow& add_empty_row) const {
    ColumnBlock block;
    while (true) {
      try {
        if (!records.next()) break;
        if (!add_row()) continue;
      } catch (const ValueError& error) {
        if (!options.skips_bad_lines) throw;
        block.bad_rows.add(records.line(), error.what());
        if (records.spans_lines() && holds_rows(records)) records.go_to_second_line();
        if (!options.keeps_bad_lines) continue;
        add_empty_row();
        block.is_good.resize(block.rows(), 1);
        block.is_good.push_back(0);
      }
      block.lines.push_back(records.line());
    }
    if (!block.is_good.empty()) block.is_good.resize(block.rows(), 1);
    return block;
  }

  // Whether the lines within a quoted cell have the delimiters of rows, as between two stray quotes.
  bool holds_rows(const RecordSplitter& records) const {
    return std::ranges::any_of(records.cells(), [&](std::string_view cell) {
      const std::ptrdiff_t inner_lines = std::ranges::count(cell, '\n') - 1;
      return inner_lines > 0 && std::ranges::count(cell, layout_.dialect.delimiter) >=
                                    inner_lines * static_cast<std::ptrdiff_t>(layout_.cells - 1);
    });
  }

  // Two stray quotes would make one row of all between them. TSV is often written without quoting, while in
  // CSV it may be a text with commas.
  void check_swallowed_lines(const RecordSplitter& records, std::string& warning) const {
    const char delimiter = layout_.dialect.delimiter;
    for (const std::string_view cell : records.cells()) {
      const auto breaks = static_cast<std::size_t>(std::ranges::count(cell, '\n'));
      const auto delimiters = static_cast<std::size_t>(std::ranges::count(cell, delimiter));
      if (delimiters == 0 || delimiters != breaks * (layout_.cells - 1)) continue;
      const std::string doubt = fmt::format(
          "{}: a quoted cell holds what look like {} more rows; if quotes are plain text here, set "
          "read.quotes=false",
          records.place(), breaks);
      if (delimiter == '\t') throw ValueError(doubt);
      if (warning.empty()) warning = doubt;
    }
  }

  ColumnBlock decode_delimited(RecordSplitter& records, const DecodeOptions& options,
                               std::string& warning) const {
    Mask wanted = options.columns;
    wanted.resize(layout_.cells, 1);
    CellColumns columns(
        wanted, std::min<std::size_t>(count_of('\n', text_.text) + 1, text_.text.size() / layout_.cells));
    const auto add_row = [&] {
      const std::span<const std::string_view> cells = records.cells();
      if (!options.has_empty_rows && std::ranges::all_of(cells, &std::string_view::empty)) return false;
      if (cells.size() != layout_.cells) {
        fail("{}: the line has {}, but the {} has {}", records.place(), count_with_noun(cells.size(), "cell"),
             layout_.has_header ? "header" : "first line", layout_.cells);
      }
      if (records.spans_lines()) check_swallowed_lines(records, warning);
      columns.add(cells);
      return true;
    };
    ColumnBlock block = for_each_record(records, options, add_row, [&] { columns.add_empty(); });
    block.columns = columns.finish();
    return block;
  }

  ColumnBlock decode_sparse(RecordSplitter& records, const DecodeOptions& options) const {
    const bool has_fields = layout_.dialect.format == FileFormat::libffm;
    ColumnBuilder labels(64);
    ColumnBuilder lines;
    std::string line;
    const auto add_row = [&] {
      std::span<const std::string_view> cells = records.cells();
      // A line to be predicted may lack its label.
      const bool has_label = cells.front().find(':') == std::string_view::npos;
      line.clear();
      std::uint32_t previous = UINT32_MAX;
      for (const std::string_view text : cells.subspan(has_label ? 1 : 0)) {
        std::optional<SparseCell> cell = has_fields ? to_libffm_cell(text) : to_libfm_cell(text);
        if (!cell || std::abs(cell->value) > kLargestValue) {
          fail("{}: {} is not {}", records.place(), quote(text),
               has_fields ? "libFFM's field:id:value" : "libFM's id:value");
        }
        if (!has_fields) cell->field = previous + 1;
        append_sparse_cell(line, *cell, std::exchange(previous, cell->field));
      }
      labels.add(has_label ? Value::text(cells.front()) : Value{ValueType::absent});
      lines.add({ValueType::sparse, line});
      return true;
    };
    ColumnBlock block = for_each_record(records, options, add_row, [&] {
      labels.add({});
      lines.add({ValueType::sparse});
    });
    block.columns.resize(2);
    block.columns[kSparseLabel] = labels.finish();
    block.columns[kSparseCells] = lines.finish();
    return block;
  }

  TextBlock text_;
  const TextLayout& layout_;
  bool starts_with_header_;
};

bool is_criteo_row(const Cells& row) {
  constexpr std::size_t kCells = 1 + kCriteoNumbers + kCriteoCategories;
  if (row.size() - (row.size() > kCells && row.back().empty() ? 1 : 0) != kCells) return false;
  if (const double label = to_number(row[0]).value_or(2); label != 0 && label != 1) return false;
  const auto is_count = [](const std::string& cell) { return cell.empty() || to_number(cell); };
  const auto is_hash = [](const std::string& cell) { return cell.empty() || cell.size() == 8; };
  const auto hashes = row.begin() + 1 + kCriteoNumbers;
  return std::all_of(row.begin() + 1, hashes, is_count) && std::all_of(hashes, row.end(), is_hash);
}

Cells made_up_names(std::span<const Cells> rows) {
  Cells names = numbered_names("c", rows.front().size());
  const Cells criteo = criteo_names();
  if (names.size() >= criteo.size() && std::ranges::count_if(rows, is_criteo_row) * 2 > std::ssize(rows))
    std::ranges::copy(criteo, names.begin());
  return names;
}

// A wrong guess would add or drop a row, so in doubt it asks.
bool starts_with_names(std::span<const Cells> rows, const Schema* known, const std::string& file) {
  if (known != nullptr && names_columns(rows.front(), *known)) return true;
  const HeaderSigns signs = header_signs(rows);
  if (known == nullptr || known->header) return signs != HeaderSigns::none;
  if (signs != HeaderSigns::strong) return false;
  fail(
      "{}: the first line may be a header, though the training data had none; set read.header to true or "
      "false",
      file);
}

}  // namespace

TextSource::TextSource(std::unique_ptr<ByteStream> stream, const ReadOptions& options, const Schema* known)
    : file_(std::move(stream), options, known) {
  constexpr std::size_t kJudgedRows = 1001;
  constexpr std::size_t kKeptRows = 100;
  std::vector<Cells> rows = file_.sample(kJudgedRows);
  info_ = {.name = file_.name(), .format = file_.dialect().format, .has_header = false};
  if (info_.format != FileFormat::delimited) {
    info_.columns = {"label", "cells"};
  } else {
    const std::optional<bool> header = file_.options().header;
    info_.has_header = header ? *header : starts_with_names(rows, known, info_.name);
    info_.columns = info_.has_header ? header_names(rows.front(), info_.name) : made_up_names(rows);
    info_.is_first_column_unnamed =
        info_.has_header && (rows.front().front().empty() || rows.front().front() == "Unnamed: 0");
    info_.has_semicolons = file_.dialect().delimiter == ';';
    if (info_.has_header) rows.erase(rows.begin());
    info_.has_rows = !rows.empty();
    rows.resize(std::min(rows.size(), kKeptRows));
    info_.first_rows = std::move(rows);
  }
  layout_ = {file_.dialect(), info_.name, info_.columns.size(), info_.has_header};
  is_header_ahead_ = info_.has_header;
  read_ahead();
}

std::optional<TextSource::Unparsed> TextSource::next_unparsed() {
  if (!ahead_ && failure_) std::rethrow_exception(failure_);
  if (!ahead_) return {};
  TextBlock text = std::move(*ahead_);
  read_ahead();
  constexpr std::size_t kShortEnd = 1 << 16;
  if (ahead_ && ahead_->text.size() < kShortEnd && file_.is_at_end()) {
    text.text += ahead_->text;
    ahead_.reset();
  }
  const bool has_header =
      is_header_ahead_ && RecordSplitter(text.text, text.first_line, layout_.dialect, layout_.file).next();
  is_header_ahead_ = is_header_ahead_ && !has_header;
  return Unparsed{std::move(text), has_header};
}

std::unique_ptr<SourcePiece> TextSource::next() {
  std::optional<Unparsed> unparsed = next_unparsed();
  if (!unparsed) return nullptr;
  std::unique_ptr<SourcePiece> piece = text_piece(std::move(unparsed->block), layout_, unparsed->has_header);
  piece->is_last = !ahead_ && !failure_;
  return piece;
}

// A fault further on in the file must wait until the lines before it have had their say.
void TextSource::read_ahead() {
  ahead_.reset();
  try {
    ahead_ = file_.next();
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
}

std::unique_ptr<SourcePiece> text_piece(TextBlock text, const TextLayout& layout, bool starts_with_header) {
  return std::make_unique<TextPiece>(std::move(text), layout, starts_with_header);
}

std::unique_ptr<TextSource> open_text_file(const Input& input, const ReadOptions& options,
                                           const Schema* known) {
  std::unique_ptr<ByteStream> stream = decompressed(ByteStream::open(input.path));
  // Spark and Hadoop leave empty parts beside the data, compressed ones too.
  if (input.is_from_folder && stream->peek().empty()) return nullptr;
  return std::make_unique<TextSource>(std::move(stream), options, known);
}

}  // namespace holdall::detail
