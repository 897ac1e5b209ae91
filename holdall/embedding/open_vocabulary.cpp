#include "holdall/embedding/open_vocabulary.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

constexpr std::uint32_t kMostCount = std::numeric_limits<std::uint32_t>::max();

// With a fixed hash, ids could be chosen to crowd into one place. No result depends on it.
std::uint64_t hash_salt() {
  static const std::uint64_t salt = random_bits(std::random_device()());
  return salt;
}

}  // namespace

OpenVocabulary::OpenVocabulary(std::int64_t capacity, const Admission& admission, bool has_texts)
    : capacity_(capacity), admission_(admission), has_texts_(has_texts), salt_(hash_salt()) {
  if (admission.min_count < 1 || admission.min_count > kMostCount)
    fail("min_count must be from 1 to {}, not {}", kMostCount, admission.min_count);
  rebuild(0);
}

inline std::size_t OpenVocabulary::probe(std::size_t home, const IdRun& run, std::size_t index) const {
  const std::int64_t key = run.keys[index];
  std::size_t at = home;
  while (slots_[at].last_use != 0 &&
         (slots_[at].key != key || (has_texts_ && texts_[at] != run.texts[index])))
    at = at + 1 == slots_.size() ? 0 : at + 1;
  return at;
}

// The slots of one burst of ids are fetched while those of the one before are visited.
template <class Visit>
void OpenVocabulary::for_each_slot(const IdRun& run, const Visit& visit) const {
  constexpr std::size_t kBurstIds = 32;
  std::array<std::size_t, 2 * kBurstIds> homes{};
  const auto fetch = [&](std::size_t first) {
    for (std::size_t i = first; i < std::min(first + kBurstIds, run.count); ++i) {
      const std::size_t home = homes[i % homes.size()] = home_of(run.keys[i]);
      prefetch_line(&slots_[home]);
      prefetch_line(&slots_[home].row);
    }
  };
  fetch(0);
  for (std::size_t first = 0; first < run.count; first += kBurstIds) {
    fetch(first + kBurstIds);
    for (std::size_t i = first; i < std::min(first + kBurstIds, run.count); ++i)
      visit(i, slots_[probe(homes[i % homes.size()], run, i)]);
  }
}

void OpenVocabulary::find(const IdRun& run) const {
  for_each_slot(run, [&](std::size_t index, const Slot& slot) { run.rows[index] = slot.row; });
}

void OpenVocabulary::admit(std::span<const IdRun> runs, const AdmissionPass& pass,
                           std::vector<FreshRow>& fresh) {
  const auto count_use = [number = pass.number](Slot& slot) {
    slot.last_use = number;
    slot.count += slot.count != kMostCount ? 1 : 0;
  };
  misses_.clear();
  for (const IdRun& run : runs) {
    for_each_slot(run, [&](std::size_t index, Slot& slot) {
      run.rows[index] = slot.row;
      slot.row != 0 ? count_use(slot) : misses_.push_back({&run, index});
    });
  }
  for (const auto [run, index] : misses_) count_use(find_or_add(*run, index));
  for (const auto [run, index] : misses_) {
    Slot& slot = find_or_add(*run, index);
    const bool is_due = slot.row == 0 && (pass.ignores_min_count || slot.count >= admission_.min_count);
    if (is_due && give_row(slot, pass.number)) fresh.push_back({slot.key, slot.row});
    run->rows[index] = slot.row;
  }
  for (const Rank& rank : spared_) latecomers_.push(rank);
  spared_.clear();
  if (static_cast<std::int64_t>(known_) - size_ > most_waiting()) forget_waiting();
}

void OpenVocabulary::pin(std::span<const std::int32_t> rows, int change) {
  pins_.resize(size_ + 1);
  for (const std::int32_t row : rows) pins_[row] += change;
}

OpenVocabulary::Slot& OpenVocabulary::find_or_add(const IdRun& run, std::size_t index) {
  std::size_t at = probe(home_of(run.keys[index]), run, index);
  if (slots_[at].last_use != 0) return slots_[at];
  if (++known_ * 5 > slots_.size() * 3) {
    rebuild(known_);
    return find_or_add(run, index);
  }
  slots_[at].key = run.keys[index];
  if (has_texts_) texts_[at] = run.texts[index];
  return slots_[at];
}

bool OpenVocabulary::give_row(Slot& slot, std::int64_t now) {
  if (size_ < capacity_) {
    slot.row = static_cast<std::int32_t>(++size_);
    return true;
  }
  Slot* const victim = lowest_evictable(now);
  if (victim == nullptr || (admission_.eviction == Eviction::frequency && victim->count > slot.count))
    return false;
  pop_lowest();
  slot.row = std::exchange(victim->row, 0);
  enqueue(slot);
  return true;
}

void OpenVocabulary::rebuild(std::size_t ids, std::pair<std::int64_t, std::int64_t> oldest_kept) {
  const Scratch<Slot> old = std::exchange(slots_, Scratch<Slot>(ids * 11 / 4 + 16));
  std::vector<std::string> old_texts =
      std::exchange(texts_, std::vector<std::string>(has_texts_ ? slots_.size() : 0));
  known_ = 0;
  for (std::size_t from = 0; from < old.size(); ++from) {
    const Slot& slot = old[from];
    if (slot.last_use == 0 || (slot.row == 0 && std::pair(slot.last_use, slot.key) < oldest_kept)) continue;
    std::size_t at = home_of(slot.key);
    while (slots_[at].last_use != 0) at = at + 1 == slots_.size() ? 0 : at + 1;
    slots_[at] = slot;
    if (has_texts_) texts_[at] = std::move(old_texts[from]);
    ++known_;
  }
}

void OpenVocabulary::forget_waiting() {
  std::vector<std::pair<std::int64_t, std::int64_t>> waiting;
  waiting.reserve(known_ - size_);
  for (const Slot& slot : slots_.span()) {
    if (slot.last_use != 0 && slot.row == 0) waiting.emplace_back(slot.last_use, slot.key);
  }
  const auto oldest_kept = waiting.end() - most_waiting() / 2;
  std::ranges::nth_element(waiting, oldest_kept);
  rebuild(size_ + most_waiting() * 3 / 4, *oldest_kept);
}

inline OpenVocabulary::Rank OpenVocabulary::rank_of(const Slot& slot) const {
  if (admission_.eviction == Eviction::age) return {slot.last_use, slot.count, slot.key, slot.row};
  return {slot.count, slot.last_use, slot.key, slot.row};
}

void OpenVocabulary::enqueue(const Slot& slot) {
  if (threshold_ && rank_of(slot) <= *threshold_) latecomers_.push(rank_of(slot));
}

bool OpenVocabulary::refill_queue() {
  std::vector<Rank> ranks;
  ranks.reserve(size_);
  for (const Slot& slot : slots_.span()) {
    if (slot.row != 0 && (!threshold_ || rank_of(slot) > *threshold_)) ranks.push_back(rank_of(slot));
  }
  if (ranks.empty()) return false;
  const auto last = ranks.begin() + std::min(std::ssize(ranks) - 1, capacity_ / 4);
  std::ranges::nth_element(ranks, last);
  threshold_ = *last;
  scanned_.assign(ranks.begin(), last + 1);
  std::ranges::sort(scanned_, std::greater());
  return true;
}

bool OpenVocabulary::is_lowest_scanned() const {
  return latecomers_.empty() || (!scanned_.empty() && scanned_.back() < latecomers_.top());
}

void OpenVocabulary::pop_lowest() {
  constexpr std::size_t kRanksAhead = 8;
  if (!is_lowest_scanned()) return latecomers_.pop();
  scanned_.pop_back();
  if (scanned_.size() >= kRanksAhead) prefetch(scanned_[scanned_.size() - kRanksAhead][2]);
}

OpenVocabulary::Slot* OpenVocabulary::lowest_evictable(std::int64_t now) {
  // Once all are spared, a further scan would find none.
  while (!scanned_.empty() || !latecomers_.empty() || (std::ssize(spared_) < size_ && refill_queue())) {
    const Rank rank = is_lowest_scanned() ? scanned_.back() : latecomers_.top();
    std::size_t at = home_of(rank[2]);
    while (slots_[at].row != rank[3]) at = at + 1 == slots_.size() ? 0 : at + 1;
    Slot& slot = slots_[at];
    const bool is_current = rank_of(slot) == rank;
    const bool is_pinned = slot.row < std::ssize(pins_) && pins_[slot.row] != 0;
    if (is_current && slot.last_use < now && !is_pinned) return &slot;
    if (is_current && slot.last_use == now && admission_.eviction == Eviction::age) break;
    pop_lowest();
    is_current ? spared_.push_back(rank) : enqueue(slot);
  }
  return nullptr;
}

VocabularyState OpenVocabulary::state() const {
  std::vector<std::size_t> order(size_);
  for (std::size_t at = 0; at < slots_.size(); ++at) {
    if (slots_[at].row != 0) order[slots_[at].row - 1] = at;
    if (slots_[at].row == 0 && slots_[at].last_use != 0) order.push_back(at);
  }
  std::ranges::sort(std::span(order).subspan(size_), {}, [&](std::size_t at) { return slots_[at].key; });
  VocabularyState state{size_};
  for (const std::size_t at : order) {
    state.keys.push_back(slots_[at].key);
    state.counts.push_back(slots_[at].count);
    state.last_uses.push_back(slots_[at].last_use);
    if (has_texts_) state.texts.push_back(texts_[at]);
  }
  return state;
}

OpenVocabulary OpenVocabulary::restored(const VocabularyState& state) const {
  const std::size_t ids = state.keys.size();
  if (state.texts.size() != (has_texts_ ? ids : 0))
    fail("the saved ids are {}", has_texts_ ? "numbers, not text" : "text, not numbers");
  if (state.counts.size() != ids || state.last_uses.size() != ids || state.admitted < 0 ||
      state.admitted > std::ssize(state.keys))
    fail("the arrays of the saved vocabulary differ in length");
  if (state.admitted > capacity_)
    fail("the saved vocabulary has {} ids, and there is room for {}", state.admitted, capacity_);
  OpenVocabulary result(capacity_, admission_, has_texts_);
  result.rebuild(ids);
  for (std::size_t i = 0; i < ids; ++i) {
    const std::string_view text = has_texts_ ? std::string_view(state.texts[i]) : "";
    Slot& slot = result.find_or_add({&state.keys[i], &text}, 0);
    if (slot.last_use != 0 || state.last_uses[i] < 1 || state.counts[i] < 0)
      fail("id number {} of the saved vocabulary is there twice, or has no valid count or last use", i);
    slot.last_use = state.last_uses[i];
    slot.count = static_cast<std::uint32_t>(std::min<std::int64_t>(state.counts[i], kMostCount));
    if (result.size_ < state.admitted) slot.row = static_cast<std::int32_t>(++result.size_);
  }
  return result;
}

}  // namespace holdall::detail
