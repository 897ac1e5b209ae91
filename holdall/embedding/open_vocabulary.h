// Internal: an exact map from arbitrary ids to the rows of one table, which admits and evicts.
#pragma once

#include <array>
#include <optional>
#include <queue>
#include <span>

#include "holdall/base/memory.h"
#include "holdall/base/random.h"
#include "holdall/embedding/admission.h"
#include "holdall/embedding/fresh_rows.h"

namespace holdall::detail {

/// Ids, and where their rows go. Ids that are text come with a hash of it as their key.
struct IdRun {
  const std::int64_t* keys = nullptr;
  const std::string_view* texts = nullptr;
  std::int32_t* rows = nullptr;
  std::size_t count = 0;
};

struct AdmissionPass {
  /// From 1, and higher than that of any earlier pass.
  std::int64_t number = 1;
  bool ignores_min_count = false;
};

/// Rows run from 1 to the capacity, and an id without one gets 0. Such ids are counted too. When more than
/// `most_waiting()` of them are known, all are forgotten but the half of that number that came last.
class OpenVocabulary {
 public:
  OpenVocabulary(std::int64_t capacity, const Admission& admission, bool has_texts);

  void find(const IdRun& run) const;
  /// Counts all ids, and then gives rows to those that are due, in order. It adds those rows to `fresh`.
  void admit(std::span<const IdRun> runs, const AdmissionPass& pass, std::vector<FreshRow>& fresh);
  /// A pass evicts none of its own ids, nor those of rows whose changes here add up to more than 0.
  void pin(std::span<const std::int32_t> rows, int change);
  void prefetch(std::int64_t key) const { prefetch_line(&slots_[home_of(key)]); }

  std::int64_t size() const { return size_; }
  std::int64_t most_waiting() const { return std::max<std::int64_t>(capacity_ / 2, 65536); }

  VocabularyState state() const;
  /// A vocabulary with these settings and that state. Throws ValueError if they do not fit.
  OpenVocabulary restored(const VocabularyState& state) const;

 private:
  struct Slot {
    std::int64_t key;
    /// 0 marks a free slot.
    std::int64_t last_use;
    std::uint32_t count;
    std::int32_t row;
  };
  /// What orders the ids for eviction, then key and row. It only ever rises while an id has its row.
  using Rank = std::array<std::int64_t, 4>;
  struct Miss {
    const IdRun* run;
    std::size_t index;
  };

  std::size_t home_of(std::int64_t key) const {
    return static_cast<std::size_t>(static_cast<__uint128_t>(mix64(key ^ salt_)) * slots_.size() >> 64);
  }
  /// The id's slot, or the free one where it belongs.
  std::size_t probe(std::size_t home, const IdRun& run, std::size_t index) const;
  template <class Visit>
  void for_each_slot(const IdRun& run, const Visit& visit) const;
  Slot& find_or_add(const IdRun& run, std::size_t index);
  bool give_row(Slot& slot, std::int64_t now);
  /// Into slots for this many ids. It leaves out those without a row that came last before `oldest_kept`.
  void rebuild(std::size_t ids, std::pair<std::int64_t, std::int64_t> oldest_kept = {});
  void forget_waiting();

  Rank rank_of(const Slot& slot) const;
  void enqueue(const Slot& slot);
  bool refill_queue();
  bool is_lowest_scanned() const;
  void pop_lowest();
  Slot* lowest_evictable(std::int64_t now);

  std::int64_t capacity_;
  Admission admission_;
  bool has_texts_;
  std::uint64_t salt_;
  Scratch<Slot> slots_;
  /// By slot.
  std::vector<std::string> texts_;
  std::int64_t size_ = 0;
  std::size_t known_ = 0;
  std::vector<Miss> misses_;
  /// By row, as far as any was ever pinned.
  std::vector<std::int64_t> pins_;

  // Every id of a rank up to `threshold_` is in one of these three, with a rank that it has or had. So a use
  // costs no more than a count, and a scan of all slots serves many evictions.
  std::optional<Rank> threshold_;
  /// From the last scan, the lowest last.
  std::vector<Rank> scanned_;
  std::priority_queue<Rank, std::vector<Rank>, std::greater<>> latecomers_;
  /// Those that this pass may not evict.
  std::vector<Rank> spared_;
};

}  // namespace holdall::detail
