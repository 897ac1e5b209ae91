// Internal: a data file as blocks of whole records, in UTF-8. It is read once, so a pipe works too.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "holdall/data/options.h"
#include "holdall/data/text/byte_stream.h"
#include "holdall/data/text/records.h"
#include "holdall/data/text/sniff.h"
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

  const Dialect& dialect() const { return dialect_; }
  /// With what the file says of itself.
  const ReadOptions& options() const { return options_; }
  const std::string& name() const { return stream_->name(); }
  double share_read() const { return stream_->share_read(); }

 private:
  void read_more();
  void decode_from(std::size_t start);
  void check_is_utf8(const TextBlock& block) const;
  void unify_line_ends(std::size_t start);
  void skip_lines(std::int64_t lines);
  void skip_titles(const Schema* known);
  std::optional<TextBlock> cut_block();
  std::size_t length_within_limit() const;
  void fit_header(std::vector<Cells>& rows) const;

  ReadOptions options_;
  std::unique_ptr<ByteStream> stream_;
  std::optional<Transcoder> transcoder_;
  Dialect dialect_;
  std::string pending_;
  std::size_t block_bytes_;
  std::int64_t next_line_ = 1;
  bool at_end_ = false;
  bool lines_end_in_cr_ = false;
  std::deque<TextBlock> sampled_;
};

}  // namespace holdall::detail
