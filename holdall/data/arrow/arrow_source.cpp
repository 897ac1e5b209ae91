#include "holdall/data/arrow/arrow_source.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <numeric>
#include <vector>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
#include "holdall/data/arrow/arrow_values.h"
#include "holdall/data/source/column_names.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

struct ArrowColumn {
  std::int64_t child = 0;
  ArrowType type;
};

// Some rows of one of the stream's batches.
struct ArrowSlice {
  std::shared_ptr<const Released<ArrowArray>> batch;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

class ArrowPiece final : public SourcePiece {
 public:
  ArrowPiece(std::span<const ArrowColumn> columns, std::int64_t first_row)
      : columns_(columns), first_row_(first_row) {}

  /// Returns about how many bytes that adds.
  std::int64_t add(ArrowSlice slice) {
    std::int64_t bytes = 0;
    for (const auto& [child, type] : columns_)
      bytes += type.bytes(*slice.batch->children[child], slice.batch->offset + slice.begin,
                          slice.batch->offset + slice.end);
    rows += slice.end - slice.begin;
    if (!slices_.empty() && slices_.back().batch == slice.batch) {
      slices_.back().end = slice.end;
    } else {
      slices_.push_back(std::move(slice));
    }
    return bytes;
  }

  std::uint64_t checksum() override {
    std::string unused;
    const std::string bytes = serialise(decode({}, unused));
    return hash_of(std::as_bytes(std::span(bytes)), 0);
  }

  ColumnBlock decode(const DecodeOptions& options, std::string&) override {
    ColumnBlock block{std::vector<TypedColumn>(columns_.size()), std::vector<std::int64_t>(rows)};
    std::iota(block.lines.begin(), block.lines.end(), first_row_);
    ColumnBuilder builder(std::bit_ceil(std::min<std::size_t>(2 * rows, 2048)));
    std::string scratch;
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      if (!options.columns.empty() && options.columns[column] == 0) continue;
      const auto& [child, type] = columns_[column];
      builder.reserve(rows);
      for (const auto& [batch, begin, end] : slices_) {
        for (std::int64_t row = batch->offset + begin; row < batch->offset + end; ++row)
          builder.add(type.read ? type.read(*batch->children[child], row, scratch) : Value());
      }
      block.columns[column] = builder.finish();
      block.columns[column].declared = type.declared;
    }
    return block;
  }

  std::int64_t rows = 0;

 private:
  std::span<const ArrowColumn> columns_;
  std::int64_t first_row_;
  std::vector<ArrowSlice> slices_;
};

class ArrowSource final : public Source {
 public:
  ArrowSource(ArrowArrayStream& stream, std::string name)
      : info_{.name = std::move(name), .kind = SourceKind::table} {
    static_cast<ArrowArrayStream&>(stream_) = stream;
    stream.release = nullptr;
    Released<ArrowSchema> schema;
    check(stream_.get_schema(&stream_, &schema));
    if (std::string_view(schema.format) != "+s") fail("{} is one column, and not a table", info_.name);
    for (std::int64_t child = 0; child < schema.n_children; ++child) {
      const ArrowSchema& its = *schema.children[child];
      const std::string_view column = trim(its.name == nullptr ? "" : its.name);
      // pandas adds its row labels under such names.
      if (column.starts_with("__index_level_")) continue;
      if (!is_utf8(column)) fail("{}: the name of column {} is not UTF-8 text", info_.name, quote(column));
      info_.columns.emplace_back(column);
      if (!columns_.emplace_back(ArrowColumn{child, arrow_type(its)}).type.read) {
        info_.warnings.push_back(
            fmt::format("{}: column {} has the Arrow type {}, which is read as empty cells", info_.name,
                        quote(column), quote((its.dictionary != nullptr ? *its.dictionary : its).format)));
      }
    }
    if (columns_.empty()) fail("{} has no columns", info_.name);
    info_.is_first_column_unnamed = info_.columns.front().empty() || info_.columns.front() == "Unnamed: 0";
    info_.columns = header_names(std::move(info_.columns), info_.name);
    info_.has_rows = has_waiting(1);
  }

  const SourceInfo& info() const override { return info_; }

  // A piece's rows do not depend on how the stream is cut into batches.
  std::unique_ptr<SourcePiece> next() override {
    constexpr std::int64_t kStepRows = 32;
    constexpr std::int64_t kPieceBytes = 1 << 19;
    if (!has_waiting(1)) return nullptr;
    auto piece = std::make_unique<ArrowPiece>(columns_, next_row_);
    for (std::int64_t bytes = 0; has_waiting(1) && (bytes < kPieceBytes || !has_waiting(kStepRows));) {
      has_waiting(kStepRows);
      for (std::int64_t left = std::min(kStepRows, waiting_rows_); left > 0;) {
        ArrowSlice& oldest = waiting_.front();
        const std::int64_t count = std::min(left, oldest.end - oldest.begin);
        bytes += piece->add({oldest.batch, oldest.begin, oldest.begin + count});
        left -= count;
        waiting_rows_ -= count;
        oldest.begin += count;
        if (oldest.begin == oldest.end) waiting_.pop_front();
      }
    }
    next_row_ += piece->rows;
    piece->is_last = waiting_rows_ == 0;
    return piece;
  }

 private:
  void check(int error) {
    if (error == 0) return;
    const char* message = stream_.get_last_error(&stream_);
    fail("{} cannot be read: {:.1000}", info_.name,
         printable(message != nullptr ? message : std::strerror(error)));
  }

  // Fetches batches until that many rows wait, or the stream ends.
  bool has_waiting(std::int64_t rows) {
    while (waiting_rows_ < rows && !is_at_end_) {
      auto batch = std::make_shared<Released<ArrowArray>>();
      check(stream_.get_next(&stream_, batch.get()));
      is_at_end_ = batch->release == nullptr;
      if (is_at_end_ || batch->length == 0) continue;
      waiting_rows_ += batch->length;
      waiting_.push_back({batch, 0, batch->length});
    }
    return waiting_rows_ >= rows;
  }

  SourceInfo info_;
  Released<ArrowArrayStream> stream_;
  std::vector<ArrowColumn> columns_;
  std::deque<ArrowSlice> waiting_;
  std::int64_t waiting_rows_ = 0;
  std::int64_t next_row_ = 0;
  bool is_at_end_ = false;
};

}  // namespace

std::unique_ptr<Source> open_arrow(ArrowArrayStream& stream, std::string name) {
  return std::make_unique<ArrowSource>(stream, std::move(name));
}

}  // namespace holdall::detail
