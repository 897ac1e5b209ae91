// Internal: one rank's share of some files, of which it reads about an n-th.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "holdall/data/progress.h"
#include "holdall/data/reading/byte_ranges.h"
#include "holdall/data/reading/file_descriptions.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/source/spill.h"
#include "holdall/data/text/text_source.h"

namespace holdall::detail {

/// One rank opens each text file, and tells the others what it holds. That rank reads all of a compressed or
/// recoded one. The rest of the plain files is divided by bytes, and Parquet files by row groups. The ranks
/// then deal the pieces that they have read, unparsed, so that each has every n-th of the whole input.
///
/// All methods are collectives, which throw on all ranks or on none.
class InputShare {
 public:
  /// The inputs are paths, and are expanded already.
  InputShare(const Inputs& inputs, const ReadOptions& options, const Ranks& ranks,
             const std::string& temp_dir, const ProgressHandler& progress);

  /// Null for an empty part of a folder. `known` is as for `open_text`. The source gives this rank's pieces,
  /// after `read_all`. With `known`, this calls it.
  std::shared_ptr<Source> open(std::size_t position, const Schema* known);
  /// The files that are not open yet are read by `known`. A second call does nothing.
  void read_all(const Schema* known);

 private:
  enum class Kind : std::uint8_t { plain, packed, table };
  struct Piece {
    Spill::Extent extent;
    std::int64_t first_line = 0;
    bool has_header = false;
  };
  struct SharedFile {
    std::uint64_t size = 0;
    Kind kind = Kind::plain;
    bool is_open = false;
    std::optional<SourceInfo> info;
    TextLayout layout;
    std::optional<TextRest> rest;
    /// On the rank that has opened it, until it is read.
    std::unique_ptr<TextSource> opened;
    /// What this rank has read, by where each run of pieces starts in the file.
    std::map<std::uint64_t, std::vector<Piece>> read;
    /// What it is to parse, by the piece's number in the file, and how many all ranks have.
    std::map<std::int64_t, Piece> dealt;
    std::int64_t pieces = 0;
  };
  class DealtSource;

  void compare_files();
  void open_texts(std::span<const std::size_t> positions, const Schema* known);
  void read_opened(std::size_t position);
  void read_text_ranges();
  void read_tables();
  void share_descriptions(std::span<const FileDescription> own);
  void deal_pieces();
  void note_progress(std::size_t position, double share) const;

  const Inputs& inputs_;
  const ReadOptions& options_;
  const distributed::ProcessGroup group_;
  const ProgressHandler& progress_;
  Spill spill_;
  std::vector<SharedFile> files_;
  /// By rank, the bytes that it reads.
  std::vector<std::uint64_t> loads_;
  bool is_read_ = false;
};

}  // namespace holdall::detail
