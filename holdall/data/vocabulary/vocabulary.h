// Internal: from a value's key to its row.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "holdall/data/vocabulary/key_counter.h"

namespace holdall::detail {

class WaitingList;

/// How many of a table's ids a run has met, and how many of those got no row.
struct IdTally {
  void operator+=(const IdTally& other) {
    distinct += other.distinct;
    rare += other.rare;
    without_room += other.without_room;
  }

  std::int64_t distinct = 0;
  std::int64_t rare = 0;
  /// They are common enough, but the vocabulary is full.
  std::int64_t without_room = 0;
};

struct CommonKeys {
  /// The `max_size` commonest keys that occur `min_count` times. It drains the counter. Keys that
  /// `is_taken` holds for are not counted at all. With a `waiting` list, a key's earlier uses count too, and
  /// the keys that are too rare join it.
  static CommonKeys from(KeyCounter& counter, std::int64_t min_count, std::int64_t max_size,
                         const std::function<bool(KeyCount)>& is_taken = {}, WaitingList* waiting = nullptr);

  /// In no order.
  std::vector<KeyCount> keys;
  /// With those of the keys that were left out.
  std::int64_t all_uses = 0;
  /// `without_room` is not set.
  IdTally ids;
};

/// The `max_size` commonest keys, commonest first. `row_counts` gets how often the others occur, and then
/// each.
std::vector<std::uint64_t> commonest_keys(CommonKeys common, std::int64_t max_size,
                                          std::vector<std::int64_t>& row_counts);

/// Row 0 is for rare and unseen values; `keys()[i]` has row i + 1.
class Vocabulary {
 public:
  Vocabulary() : Vocabulary(std::vector<std::uint64_t>()) {}
  explicit Vocabulary(std::vector<std::uint64_t> keys);
  /// It has that many rows, and gives none to any value.
  static Vocabulary without_keys(std::int64_t rows);

  std::uint32_t row(std::uint64_t key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = key & mask;
    while (slots_[slot] != 0 && keys_[slots_[slot] - 1] != key) slot = (slot + 1) & mask;
    return slots_[slot];
  }

  std::vector<std::uint32_t> rows_of(std::span<const std::uint64_t> keys) const;

  std::int64_t rows() const { return rows_; }
  const std::vector<std::uint64_t>& keys() const { return keys_; }

 private:
  std::int64_t rows_;
  std::vector<std::uint64_t> keys_;
  std::vector<std::uint32_t> slots_;
};

}  // namespace holdall::detail
