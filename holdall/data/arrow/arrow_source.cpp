#include "holdall/data/arrow/arrow_source.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/arrow/arrow_values.h"

namespace holdall::detail {
namespace {

class TableText final : public ByteStream {
 public:
  TableText(ArrowArrayStream& stream, std::string its_name) : ByteStream(std::move(its_name)) {
    static_cast<ArrowArrayStream&>(stream_) = stream;
    stream.release = nullptr;
    check(stream_.get_schema(&stream_, &schema_));
    if (std::string_view(schema_.format) != "+s") fail("{} is one column, and not a table", name());
    for (std::int64_t child = 0; child < schema_.n_children; ++child) {
      const ArrowSchema& type = *schema_.children[child];
      const std::string column = type.name == nullptr ? "" : type.name;
      // pandas adds its row labels under such names.
      if (column.starts_with("__index_level_")) continue;
      columns_.push_back({column, child, cell_writer_for(type)});
      if (!columns_.back().write)
        log(LogLevel::warning,
            fmt::format("{}: column {} has the Arrow type {}, which is read as empty cells", name(),
                        quote(column), quote(type.format)));
    }
    if (columns_.empty()) fail("{} has no columns", name());
  }

  std::size_t append_to(std::string& text, std::size_t count) override {
    const std::size_t start = text.size();
    if (row_ == -1) append_line(text, [&](const TableColumn& column) { text += column.name; });
    for (; text.size() - start < count && has_row(); ++position_) {
      append_line(text, [&](const TableColumn& column) {
        if (column.write) column.write(*batch_.children[column.child], batch_.offset + position_, text);
      });
    }
    return text.size() - start;
  }

  bool is_table() const override { return true; }

 private:
  struct TableColumn {
    std::string name;
    std::int64_t child = 0;
    CellWriter write;
  };

  void check(int error) {
    if (error == 0) return;
    const char* message = stream_.get_last_error(&stream_);
    fail("{} cannot be read: {:.1000}", name(),
         printable(message != nullptr ? message : std::strerror(error)));
  }

  bool has_row() {
    while (!is_at_end_ && (batch_.release == nullptr || position_ == batch_.length)) {
      batch_.reset();
      check(stream_.get_next(&stream_, &batch_));
      position_ = 0;
      is_at_end_ = batch_.release == nullptr;
    }
    return !is_at_end_;
  }

  template <class AppendCell>
  void append_line(std::string& text, const AppendCell& append_cell) {
    for (const TableColumn& column : columns_) {
      const std::size_t start = text.size();
      append_cell(column);
      for (char& letter : std::span(text).subspan(start)) {
        if (letter == kTableDelimiter || letter == kTableLineBreak || letter == '\0')
          fail("{}, row {}: column {} holds the control character {}", name(), row_, quote(column.name),
               quote({&letter, 1}));
        if (letter == '\n') letter = kTableLineBreak;
      }
      text += kTableDelimiter;
    }
    text.back() = '\n';
    ++row_;
  }

  Released<ArrowArrayStream> stream_;
  Released<ArrowSchema> schema_;
  Released<ArrowArray> batch_;
  std::vector<TableColumn> columns_;
  /// In the batch, and in the table.
  std::int64_t position_ = 0;
  std::int64_t row_ = -1;
  bool is_at_end_ = false;
};

}  // namespace

std::unique_ptr<ByteStream> table_text_of(ArrowArrayStream& stream, std::string name) {
  return std::make_unique<TableText>(stream, std::move(name));
}

}  // namespace holdall::detail
