// Internal: from a value's key to its row.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/data/vocabulary/key_counter.h"

namespace holdall::detail {

struct CommonKeys {
  /// The `max_size` commonest keys that occur `min_count` times. It drains the counter. Keys that
  /// `is_taken` holds for are not counted at all.
  static CommonKeys from(KeyCounter& counter, std::int64_t min_count, std::int64_t max_size,
                         const std::function<bool(KeyCount)>& is_taken = {});

  /// In no order.
  std::vector<KeyCount> keys;
  /// With those of the keys that were left out.
  std::int64_t all_uses = 0;
  /// Of the keys that occur more than once.
  std::int64_t recurring_uses = 0;
};

/// Row 0 is for rare and unseen values; `keys()[i]` has row i + 1.
class Vocabulary {
 public:
  explicit Vocabulary(std::vector<std::uint64_t> keys = {});

  /// Keeps the `max_size` commonest keys, commonest first. `row_counts` gets how often each row occurs.
  static Vocabulary from_counts(CommonKeys common, std::int64_t max_size,
                                std::vector<std::int64_t>& row_counts);

  std::uint32_t row(std::uint64_t key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = key & mask;
    while (slots_[slot] != 0 && keys_[slots_[slot] - 1] != key) slot = (slot + 1) & mask;
    return slots_[slot];
  }

  std::vector<std::uint32_t> rows_of(std::span<const std::uint64_t> keys) const;

  /// Called in this order some time before `row`, these let the misses of several keys overlap.
  void prefetch_slot(std::uint64_t key) const { prefetch_line(&slots_[key & (slots_.size() - 1)]); }
  void prefetch_key(std::uint64_t key) const {
    prefetch_line(keys_.data() + std::max(slots_[key & (slots_.size() - 1)], 1U) - 1);
  }

  std::int64_t rows() const { return rows_; }
  const std::vector<std::uint64_t>& keys() const { return keys_; }
  /// Frees everything but the number of rows. No value has a row afterwards.
  void forget_keys();

 private:
  std::int64_t rows_;
  std::vector<std::uint64_t> keys_;
  std::vector<std::uint32_t> slots_;
};

}  // namespace holdall::detail
