// Internal: delimited, libFM and libFFM text as a source.
#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "holdall/data/source/inputs.h"
#include "holdall/data/text/data_file.h"

namespace holdall::detail {

/// What all pieces of a file are parsed by.
struct TextLayout {
  Dialect dialect;
  std::string file;
  std::size_t cells = 0;
  bool has_header = false;
};

class TextSource final : public Source {
 public:
  struct Unparsed {
    TextBlock block;
    /// Its first record is the header.
    bool has_header = false;
  };

  /// `known` is the schema that it will be read by, if there is one yet. It helps to tell a header from a
  /// row.
  TextSource(std::unique_ptr<ByteStream> stream, const ReadOptions& options, const Schema* known);

  const SourceInfo& info() const override { return info_; }
  double share_read() const override { return file_.share_read(); }
  std::unique_ptr<SourcePiece> next() override;

  /// These are for ranks that share the file.
  const TextLayout& layout() const { return layout_; }
  std::optional<Unparsed> next_unparsed();
  std::uint64_t bytes_read() const { return file_.bytes_read(); }
  TextRest leave_rest() { return file_.leave_rest(); }

 private:
  void read_ahead();

  DataFile file_;
  SourceInfo info_;
  TextLayout layout_;
  bool is_header_ahead_ = false;
  std::optional<TextBlock> ahead_;
  std::exception_ptr failure_;
};

/// The layout must outlive it.
std::unique_ptr<SourcePiece> text_piece(TextBlock text, const TextLayout& layout, bool starts_with_header);

/// It decompresses the file if need be. Null for an empty file in a folder.
std::unique_ptr<TextSource> open_text_file(const Input& input, const ReadOptions& options,
                                           const Schema* known);

}  // namespace holdall::detail
