// Internal: a data file as blocks of whole records, in UTF-8. It is read once, so a pipe works too.
#pragma once

#include <deque>
#include <filesystem>
#include <optional>
#include <vector>

#include "holdall/data/byte_stream.h"
#include "holdall/data/options.h"
#include "holdall/data/records.h"
#include "holdall/data/sniff.h"

namespace holdall::detail {

class Source {
 public:
  Source(const std::filesystem::path& path, const ReadOptions& options);

  /// Up to `records` of the first records, which `next` still returns. There is at least one.
  std::vector<Cells> sample(std::size_t records);

  std::optional<TextBlock> next();

  const Dialect& dialect() const { return dialect_; }
  const ReadOptions& options() const { return options_; }
  const std::string& name() const { return stream_.name(); }
  double share_read() const { return stream_.share_read(); }

 private:
  void read_more();
  std::optional<TextBlock> cut_block();
  void refuse_long_lines(std::string_view text) const;

  ReadOptions options_;
  ByteStream stream_;
  Dialect dialect_;
  std::string pending_;
  std::int64_t next_line_ = 1;
  bool at_end_ = false;
  bool lines_end_in_cr_ = false;
  std::deque<TextBlock> sampled_;
};

}  // namespace holdall::detail
