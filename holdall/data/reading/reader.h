// Internal: opening the inputs one by one, and parsing each on all threads.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "holdall/base/parallel.h"
#include "holdall/data/arrow/table_files.h"
#include "holdall/data/source/block_store.h"

namespace holdall::detail {

inline constexpr std::size_t kAbsent = static_cast<std::size_t>(-1);

/// Which of a source's columns and rows are wanted.
struct Selection {
  Mask columns;
  /// Whether a line of bare separators is a row, with every value missing.
  bool has_empty_rows = false;
  /// Otherwise a last line of totals is left out, with a note.
  bool keeps_totals = false;
  /// Whether a malformed line that is skipped leaves an empty row in its place.
  bool keeps_bad_lines = false;
  /// The rows in which this column is 0 are left out.
  std::size_t weight_column = kAbsent;
};

class InputShare;

class Reader {
 public:
  /// The inputs are expanded already. With several ranks it is a collective, and gives every n-th block. The
  /// text that a rank has read then waits in `temp_dir`.
  Reader(Inputs inputs, const ReadOptions& options, Ranks ranks, const ProgressHandler& progress,
         const std::string& temp_dir = {});
  ~Reader();

  /// Moves to the next source that has rows, or returns false. `known` is as for a TextSource. With several
  /// ranks, its calls up to the first `fetch_shares` or the first with a schema are collectives.
  bool open_next(const Schema* known);
  /// A collective, which must come before the first `read` unless `open_next` got a schema. Each rank reads
  /// its share of all the files, by that schema.
  void fetch_shares(const Schema* known);
  const SourceInfo& source() const { return info_; }
  bool is_at_last_source() const { return opened_ == inputs_.size(); }

  /// Reads that source. Calls `visit(block)` on all threads, and then `gather(results)` on this one, with the
  /// results of some blocks at a time, in order.
  template <class Visit, class Gather>
  void read(const Selection& selection, const Visit& visit, const Gather& gather) {
    for (fetch(); !coming_.empty();) {
      const std::vector<std::unique_ptr<SourcePiece>> pieces = std::exchange(coming_, {});
      std::vector<decltype(visit(std::declval<ColumnBlock&>()))> results(pieces.size());
      std::vector<Decoded> notes(pieces.size());
      // One thread reads and decompresses the next round while the others parse this one.
      const std::size_t first = pieces.back()->is_last ? 1 : 0;
      parallel_for(static_cast<std::int64_t>(pieces.size() + 1 - first), [&](std::size_t task) {
        if (task + first == 0) return fetch();
        const std::size_t index = task + first - 1;
        ColumnBlock block = decode(*pieces[index], selection, notes[index]);
        results[index] = visit(block);
      });
      report(notes);
      gather(results);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  /// A collective, after the last source. Throws ValueError if the ranks have different frames.
  void finish() const;

  /// The malformed lines that were skipped, and all others, in this rank's blocks.
  BadRows bad_lines;
  std::int64_t good_lines = 0;

 private:
  struct Decoded {
    std::int64_t rows = 0;
    BadRows bad_lines;
    std::string warning;
    std::string note;
  };

  std::shared_ptr<Source> open(std::size_t position, const Schema* known);
  void fetch();
  ColumnBlock decode(SourcePiece& piece, const Selection& selection, Decoded& decoded) const;
  void report(std::span<const Decoded> round);

  Inputs inputs_;
  const ReadOptions& options_;
  Ranks ranks_;
  const ProgressHandler& progress_;
  /// Null for one rank, and where each has a frame of its own.
  std::unique_ptr<InputShare> share_;
  /// By input.
  std::vector<std::optional<std::filesystem::path>> table_paths_;
  std::optional<TableFiles> tables_;
  std::size_t opened_ = 0;
  std::size_t sources_ = 0;
  std::int64_t pieces_ = 0;
  std::uint64_t checksum_ = 0;

  std::shared_ptr<Source> source_;
  SourceInfo info_;
  std::vector<std::unique_ptr<SourcePiece>> coming_;
  /// A fault further on in the source waits until the rows before it have had their say.
  std::exception_ptr failure_;
  bool has_warned_ = false;
  bool is_at_start_ = true;
};

/// A collective. Those of all ranks.
BadRows join_bad_rows(const Ranks& ranks, const BadRows& own);

/// Logs how many rows were skipped of `all`, and the first. `action` is such as "skipped".
void warn_of_bad_rows(const BadRows& bad, std::int64_t all, std::string_view action);

}  // namespace holdall::detail
