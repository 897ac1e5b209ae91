// Internal: the counts of ids that are still too rare for a row, which add up from run to run.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "holdall/data/source/ranks.h"
#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/data/vocabulary/table_coding.h"

namespace holdall::detail {

/// This rank's share of one table's.
class WaitingList {
 public:
  struct Id {
    std::uint64_t key = 0;
    std::uint32_t count = 0;
    /// How many runs have not met it since.
    std::uint8_t age = 0;
  };

  /// `earlier` is in the order of the keys. Of more than `most`, the commonest and then the latest stay.
  WaitingList(std::vector<Id> earlier, std::size_t most) : earlier_(std::move(earlier)), most_(most) {}

  /// Takes the key off the list, and returns its count so far. The keys must come in ascending order.
  std::int64_t take(std::uint64_t key) {
    while (next_ < earlier_.size() && earlier_[next_].key < key) keep_unmet();
    return next_ < earlier_.size() && earlier_[next_].key == key ? earlier_[next_++].count : 0;
  }
  void put(KeyCount id) {
    keep({id.key, static_cast<std::uint32_t>(std::min<std::int64_t>(id.count, UINT32_MAX))});
  }

  /// A collective. Those of the whole list that are in this rank's range of keys, in order.
  std::vector<Id> finish(const Ranks& ranks);

 private:
  void keep(Id id) {
    kept_.push_back(id);
    if (kept_.size() > most_ + most_ / 4) shorten();
  }
  void keep_unmet();
  void shorten();

  std::vector<Id> earlier_;
  std::size_t next_ = 0;
  std::size_t most_;
  std::vector<Id> kept_;
};

class WaitingIds {
 public:
  /// `earlier` is the file of the model that the run began from, or null.
  WaitingIds(std::span<const TableCoding> tables, const DataOptions& data, Ranks ranks, const File* earlier);

  /// Different tables may be worked on at once. `close` is a collective.
  WaitingList open(std::size_t table) const;
  void close(std::size_t table, WaitingList list);

  /// What the next run needs. Only the first rank has it, and only if any id waits.
  std::optional<File> save() const;

 private:
  std::span<const TableCoding> tables_;
  const DataOptions& data_;
  Ranks ranks_;
  std::optional<SafetensorsReader> earlier_;
  Spill spill_;
  /// By table: the keys, the counts and the ages.
  std::vector<std::array<Spill::Extent, 3>> extents_;
};

}  // namespace holdall::detail
