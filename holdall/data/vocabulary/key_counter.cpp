#include "holdall/data/vocabulary/key_counter.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "holdall/base/memory.h"

namespace holdall::detail {
namespace {

class RunReader {
 public:
  RunReader(const Spill& spill, Spill::Extent run, std::size_t buffer_items)
      : spill_(&spill), rest_(run), buffer_bytes_(buffer_items * sizeof(KeyCount)) {
    advance();
  }

  bool done() const { return buffer_.empty(); }
  const KeyCount& front() const { return buffer_[position_]; }

  void advance() {
    if (++position_ < buffer_.size()) return;
    const std::uint64_t bytes = std::min<std::uint64_t>(rest_.bytes, buffer_bytes_);
    buffer_ = spill_->read<KeyCount>({rest_.offset, bytes});
    rest_ = {rest_.offset + bytes, rest_.bytes - bytes};
    position_ = 0;
  }

 private:
  const Spill* spill_;
  Spill::Extent rest_;
  std::size_t buffer_bytes_;
  std::vector<KeyCount> buffer_;
  std::size_t position_ = 0;
};

}  // namespace

Scratch<KeyCount> KeyCounter::free_slots(std::size_t count) {
  Scratch<KeyCount> slots(count);
  std::ranges::fill(slots.span(), kFree);
  return slots;
}

inline void KeyCounter::insert(KeyCount item) {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = home_of(item.key);
  while (slots_[slot].count >= 0 && slots_[slot].key != item.key) slot = (slot + 1) & mask;
  const int is_new = slots_[slot].count < 0 ? 1 : 0;
  used_ += is_new;
  slots_[slot] = {item.key, slots_[slot].count + is_new + item.count};
}

// The slots are nearly in order, which makes a sort by insertion the quickest.
std::span<const KeyCount> KeyCounter::sort_slots() {
  std::size_t end = 0;
  for (const KeyCount item : slots_.span()) {
    slots_[end] = item;
    end += item.count >= 0 ? 1 : 0;
  }
  for (std::size_t next = 1; next < end; ++next) {
    const KeyCount item = slots_[next];
    std::size_t place = next;
    for (; place > 0 && slots_[place - 1].key > item.key; --place) slots_[place] = slots_[place - 1];
    slots_[place] = item;
  }
  used_ = 0;
  return slots_.span().first(end);
}

void KeyCounter::make_room() {
  const std::size_t size = slots_.size();
  // While it doubles, the table needs three times its size.
  if (3 * size * sizeof(KeyCount) > max_bytes_) {
    runs_.push_back(spill_->append(std::as_bytes(sort_slots())));
    std::ranges::fill(slots_.span(), kFree);
    return;
  }
  used_ = 0;
  const Scratch<KeyCount> smaller = std::exchange(slots_, free_slots(2 * size));
  for (const KeyCount& item : smaller.span()) {
    if (item.count >= 0) insert(item);
  }
}

void KeyCounter::add(std::span<const KeyCount> counts) {
  constexpr std::size_t kAhead = 16;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (i + kAhead < counts.size()) prefetch_line(&slots_[home_of(counts[i + kAhead].key)]);
    insert(counts[i]);
    if (used_ * 3 > slots_.size() * 2) make_room();
  }
}

void KeyCounter::drain(const std::function<void(KeyCount)>& visit) {
  const std::span<const KeyCount> sorted = sort_slots();
  if (runs_.empty()) {
    std::ranges::for_each(sorted, visit);
  } else if (!sorted.empty()) {
    runs_.push_back(spill_->append(std::as_bytes(sorted)));
  }
  slots_ = free_slots(kFewestSlots);

  std::vector<RunReader> readers;
  readers.reserve(runs_.size());
  using Head = std::pair<std::uint64_t, std::size_t>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  for (const Spill::Extent& run : runs_) {
    readers.emplace_back(*spill_, run,
                         std::clamp<std::size_t>(max_bytes_ / sizeof(KeyCount) / runs_.size(), 32, 4096));
    heads.emplace(readers.back().front().key, readers.size() - 1);
  }
  runs_.clear();
  while (!heads.empty()) {
    KeyCount total{heads.top().first, 0};
    while (!heads.empty() && heads.top().first == total.key) {
      const std::size_t index = heads.top().second;
      heads.pop();
      total.count += readers[index].front().count;
      readers[index].advance();
      if (!readers[index].done()) heads.emplace(readers[index].front().key, index);
    }
    visit(total);
  }
}

}  // namespace holdall::detail
