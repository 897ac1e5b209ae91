// Internal: exact counts of any number of keys, in bounded memory.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/data/source/spill.h"

namespace holdall::detail {

struct KeyCount {
  std::uint64_t key = 0;
  std::int64_t count = 0;
};

/// For `Ranks::owns`. A counter goes by a key's high bits, so ranks go by the low ones.
constexpr std::int64_t owner_of_key(std::uint64_t key) { return static_cast<std::int64_t>(key & UINT32_MAX); }

/// Counts in a hash table. When that would outgrow its memory, it goes to disk as a sorted run. The keys
/// must be hashes: their high bits choose their slots.
class KeyCounter {
 public:
  KeyCounter(std::size_t max_bytes, Spill& spill)
      : max_bytes_(max_bytes), spill_(&spill), slots_(free_slots(kFewestSlots)) {}

  /// A key with the count 0 is listed too.
  void add(std::span<const KeyCount> counts);

  /// Calls `visit` once for each distinct key, in ascending order, and leaves the counter empty.
  void drain(const std::function<void(KeyCount)>& visit);

 private:
  static constexpr std::size_t kFewestSlots = 64;
  static constexpr KeyCount kFree = {0, -1};

  static Scratch<KeyCount> free_slots(std::size_t count);
  std::size_t home_of(std::uint64_t key) const { return key >> (64 - std::countr_zero(slots_.size())); }
  void insert(KeyCount item);
  void make_room();
  /// Returns those in use, and leaves the others with any values.
  std::span<const KeyCount> sort_slots();

  std::size_t max_bytes_;
  Spill* spill_;
  Scratch<KeyCount> slots_;
  std::size_t used_ = 0;
  std::vector<Spill::Extent> runs_;
};

}  // namespace holdall::detail
