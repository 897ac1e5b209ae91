// How a table that is keyed by arbitrary ids gives out its rows. See docs/open-vocabularies.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/enum_names.h"

namespace holdall {

/// Which id leaves a full table.
enum class Eviction : std::uint8_t {
  /// The one that was used longest ago.
  age,
  /// The rarest, unless the newcomer is rarer still.
  frequency
};

constexpr auto enum_names(Eviction) { return std::to_array<std::string_view>({"age", "frequency"}); }

struct Admission {
  /// An id gets a row in the batch in which it has occurred this often.
  std::int64_t min_count = 1;
  Eviction eviction = Eviction::age;
  /// Its weights then start uniform in (-init_bound, init_bound), decided by seed, table, id and column.
  float init_bound = 0.01F;
};

/// The ids that a vocabulary knows: those with rows, in the order of their rows, and then those that wait.
struct VocabularyState {
  std::int64_t admitted = 0;
  /// The ids, or the hashes of their texts.
  std::vector<std::int64_t> keys;
  /// Empty for ids that are numbers.
  std::vector<std::string> texts;
  std::vector<std::int64_t> counts;
  /// The number of the last batch that had the id, from 1.
  std::vector<std::int64_t> last_uses;
  /// How many of the first rows of this process's shard may have been written.
  std::int64_t used_rows = 0;
};

}  // namespace holdall
