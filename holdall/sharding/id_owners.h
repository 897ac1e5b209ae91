// Internal: which rank knows an id of an open table, and the messages that ask it.
#pragma once

#include <span>
#include <vector>

#include "holdall/base/random.h"
#include "holdall/embedding/open_vocabulary.h"
#include "holdall/sharding/plan.h"

namespace holdall::detail {

/// A table that is sharded by row has a vocabulary on each of its ranks, for the rows that lie there. Any
/// other has one.
class IdOwners {
 public:
  IdOwners(const Placement& placement, std::size_t table, std::int64_t rows, int world_size, int own_rank);

  int owner_of(std::int64_t key) const { return ranks_[(mix64(key) >> 32) * ranks_.size() >> 32]; }
  /// Of this rank's vocabulary.
  std::int64_t capacity() const { return capacity_; }
  /// The table's row for one of that vocabulary. Only the first rank has the shared row 0 among its own.
  std::int32_t table_row(std::int32_t row) const {
    return row == 0 ? 0 : (row - (part_ != 0 ? 1 : 0)) * static_cast<std::int32_t>(ranks_.size()) + part_;
  }
  /// Whether other ranks hold parts or copies of its rows.
  bool are_rows_shared() const { return are_rows_shared_; }

 private:
  std::vector<int> ranks_;
  int part_ = 0;
  std::int64_t capacity_ = 0;
  bool are_rows_shared_;
};

/// The ids for one rank. As words they are the numbers of notes and of each table's ids, the notes, the keys,
/// and any texts.
class IdRequest {
 public:
  IdRequest(std::size_t tables, std::span<const std::int64_t> notes) : words_(1 + tables) {
    words_.front() = std::ssize(notes);
    words_.insert(words_.end(), notes.begin(), notes.end());
  }

  /// Table by table.
  void add(std::size_t table, const IdRun& run, std::size_t index) {
    ++words_[1 + table];
    words_.push_back(run.keys[index]);
    places_.push_back(run.rows + index);
    if (run.texts != nullptr) texts_.push_back(run.texts[index]);
  }
  std::span<const std::int64_t> finish();
  /// Puts the rows where their runs want them, and returns the rest of the answer.
  std::span<const std::int32_t> take_answer(std::span<const std::int32_t> answer) const;

 private:
  std::vector<std::int64_t> words_;
  std::vector<std::string_view> texts_;
  std::vector<std::int32_t*> places_;
};

/// Such words on the rank that they came to.
struct ReceivedIds {
  /// Adds one run to each table's.
  ReceivedIds(std::span<const std::int64_t> words, std::span<std::vector<IdRun>> runs);

  std::span<const std::int64_t> notes;
  std::vector<std::string_view> texts;
  std::vector<std::int32_t> answer;
};

}  // namespace holdall::detail
