// Internal: a data file as blocks of whole records, in UTF-8. It is read once, so a pipe works too.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "holdall/data/options.h"
#include "holdall/data/text/byte_stream.h"
#include "holdall/data/text/sniff.h"
#include "holdall/data/text/text_blocks.h"
#include "holdall/io/text_decoding.h"

namespace holdall::detail {

class DataFile {
 public:
  /// `known` is the schema that it will be read by, if there is one yet.
  DataFile(std::unique_ptr<ByteStream> stream, ReadOptions options, const Schema* known);

  /// Up to `records` of the first records, which `next` still returns. There is at least one. A header that
  /// lacks a name has an empty one in its place.
  std::vector<Cells> sample(std::size_t records);

  std::optional<TextBlock> next();
  bool is_at_end() const { return at_end_ && pending_.empty() && sampled_.empty(); }
  std::uint64_t bytes_read() const { return bytes_read_; }
  /// For a plain file in UTF-8 that is not at its end: `next` then stops after the blocks that are cut
  /// already.
  TextRest leave_rest();

  const Dialect& dialect() const { return rules_.dialect; }
  /// With what the file says of itself.
  const ReadOptions& options() const { return options_; }
  const std::string& name() const { return stream_->name(); }
  double share_read() const { return stream_->share_read(); }

 private:
  void read_more();
  void decode_from(std::size_t start);
  void unify_line_ends(std::size_t start);
  void skip_lines(std::int64_t lines);
  void skip_titles(const Schema* known);
  std::optional<TextBlock> cut_block();
  std::size_t length_within_limit() const;
  void fit_header(std::vector<Cells>& rows) const;

  ReadOptions options_;
  std::unique_ptr<ByteStream> stream_;
  std::optional<Transcoder> transcoder_;
  CutRules rules_;
  std::string pending_;
  std::uint64_t bytes_read_ = 0;
  std::int64_t next_line_ = 1;
  bool at_end_ = false;
  std::deque<TextBlock> sampled_;
};

}  // namespace holdall::detail
