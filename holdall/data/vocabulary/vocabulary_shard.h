// Internal: one rank's part of a vocabulary.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/data/schema.h"
#include "holdall/data/vocabulary/key_ranges.h"
#include "holdall/data/vocabulary/vocabulary.h"

namespace holdall::detail {

/// Every rank holds all of a vocabulary with at most this many ids.
inline constexpr std::int64_t kMostReplicatedIds = 1024;

/// A recommender numbers its users and items by their rows, and libFM's values have a scale for each row.
inline bool can_shard_vocabularies(const Schema& schema) {
  return schema.format == FileFormat::delimited && !schema.is_recommender();
}

/// The keys for which `rank_of_key` names this rank.
struct VocabularyShard {
  /// A collective that does what `commonest_keys` does, for the `common` keys of all ranks together.
  /// `all_uses` is that of all ranks.
  static VocabularyShard of_commonest(const Ranks& ranks, CommonKeys common, std::int64_t max_size);

  /// In the order of their rows.
  Vocabulary keys;
  /// The table's row for each row of `keys`.
  std::vector<std::uint32_t> rows = {0};
  /// How often each row of the whole table occurs in the training data.
  std::vector<ValueRun> counts;
};

/// A collective. `keys` has a list for each shard, and the result has the rows of those keys. A null shard's
/// list must be empty.
Lists<std::uint32_t> look_up_rows(const Ranks& ranks, std::span<const VocabularyShard* const> shards,
                                  const Lists<std::uint64_t>& keys);

}  // namespace holdall::detail
