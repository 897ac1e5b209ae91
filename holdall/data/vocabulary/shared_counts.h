// Internal: exact counts of the keys of several tables, over all ranks.
#pragma once

#include <vector>

#include "holdall/base/parallel.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/vocabulary/key_counter.h"

namespace holdall::detail {

/// Each key belongs to one rank, which counts all of its uses.
class SharedCounts {
 public:
  /// `counted` of the tables get keys, and share `data.counting_bytes`.
  SharedCounts(std::size_t tables, std::size_t counted, const DataOptions& data, Ranks ranks)
      : ranks_(std::move(ranks)), runs_(data.temp_dir) {
    counters_.reserve(tables);
    while (counters_.size() < tables)
      counters_.emplace_back(data.counting_bytes / std::max<std::size_t>(counted, 1), runs_);
  }

  /// A collective. Each block has a list for each table, or none at all.
  void add(std::vector<Lists<KeyCount>> blocks) {
    for (Lists<KeyCount>& block : blocks) block.resize(counters_.size());
    blocks =
        ranks_.route("deal_keys()", std::move(blocks), [](KeyCount item) { return owner_of_key(item.key); });
    parallel_for(std::ssize(counters_), [&](std::size_t table) {
      for (const Lists<KeyCount>& block : blocks) counters_[table].add(block[table]);
    });
  }

  /// This rank's keys.
  KeyCounter& operator[](std::size_t table) { return counters_[table]; }

 private:
  Ranks ranks_;
  Spill runs_;
  std::vector<KeyCounter> counters_;
};

}  // namespace holdall::detail
