#include "holdall/data/vocabulary/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <numeric>
#include <utility>

#include "holdall/base/memory.h"
#include "holdall/base/read_then_write.h"
#include "holdall/data/vocabulary/waiting_ids.h"

namespace holdall::detail {
namespace {

// Of two with one count, the lower key comes first. This form needs no branch.
constexpr auto kCommoner = [](const KeyCount& a, const KeyCount& b) {
  return a.count + (a.key < b.key ? 1 : 0) > b.count;
};

struct Probe {
  std::size_t index;
  std::uint32_t row;
  /// 1 if the slot holds another key.
  std::uint32_t goes_on;
};

void keep_commonest(std::vector<KeyCount>& keys, std::int64_t max_size) {
  if (std::ssize(keys) <= max_size) return;
  std::ranges::nth_element(keys, keys.begin() + max_size, kCommoner);
  keys.resize(max_size);
}

}  // namespace

CommonKeys CommonKeys::from(KeyCounter& counter, std::int64_t min_count, std::int64_t max_size,
                            const std::function<bool(KeyCount)>& is_taken, WaitingList* waiting) {
  CommonKeys common;
  counter.drain([&](KeyCount item) {
    ++common.ids.distinct;
    if (is_taken && is_taken(item)) return;
    common.all_uses += item.count;
    if (waiting != nullptr && item.count != 0) {
      item.count += waiting->take(item.key);
      if (item.count < min_count) waiting->put(item);
    }
    common.ids.rare += item.count < min_count ? 1 : 0;
    if (item.count >= min_count) common.keys.push_back(item);
    if (std::ssize(common.keys) > 2 * max_size) keep_commonest(common.keys, max_size);
  });
  keep_commonest(common.keys, max_size);
  return common;
}

Vocabulary::Vocabulary(std::vector<std::uint64_t> keys)
    : rows_(std::ssize(keys) + 1), keys_(std::move(keys)), slots_(std::bit_ceil(2 * keys_.size() + 1)) {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    std::size_t slot = keys_[i] & mask;
    while (slots_[slot] != 0) slot = (slot + 1) & mask;
    slots_[slot] = static_cast<std::uint32_t>(i + 1);
  }
}

// All keys take their first probe, then those that are left their second, and so on. So the misses overlap,
// and no branch depends on a key.
std::vector<std::uint32_t> Vocabulary::rows_of(std::span<const std::uint64_t> keys) const {
  constexpr std::size_t kAtOnce = 256;
  std::vector<std::uint32_t> rows(keys.size());
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t first = 0; first < keys.size() && !keys_.empty(); first += kAtOnce) {
    std::array<std::size_t, kAtOnce> open;
    std::iota(open.begin(), open.end(), first);
    for (std::size_t probe = 0, count = std::min(kAtOnce, keys.size() - first); count != 0; ++probe) {
      const auto slot_of = [&](std::size_t k) { return &slots_[(keys[open[k]] + probe) & mask]; };
      const auto key_in = [&](std::uint32_t row) { return &keys_[std::max(row, 1U) - 1]; };
      for (std::size_t k = 0; k < count; ++k) prefetch_line(slot_of(k));
      for (std::size_t k = 0; k < count; ++k) prefetch_line(key_in(*slot_of(k)));
      read_then_write(
          std::exchange(count, 0),
          [&](std::size_t k) {
            const std::uint32_t row = *slot_of(k);
            const bool is_other = *key_in(row) != keys[open[k]];
            return Probe{open[k], row, std::min<std::uint32_t>(row, is_other)};
          },
          [&](std::size_t, Probe found) {
            rows[found.index] = found.row;
            open[count] = found.index;
            count += found.goes_on;
          });
    }
  }
  return rows;
}

Vocabulary Vocabulary::without_keys(std::int64_t rows) {
  Vocabulary empty;
  empty.rows_ = rows;
  return empty;
}

std::vector<std::uint64_t> commonest_keys(CommonKeys common, std::int64_t max_size,
                                          std::vector<std::int64_t>& row_counts) {
  std::vector<KeyCount>& kept = common.keys;
  keep_commonest(kept, max_size);
  boost::sort::pdqsort_branchless(kept.begin(), kept.end(), kCommoner);

  std::vector<std::uint64_t> keys;
  keys.reserve(kept.size());
  row_counts = {common.all_uses};
  row_counts.reserve(kept.size() + 1);
  for (const KeyCount& item : kept) {
    keys.push_back(item.key);
    row_counts.push_back(item.count);
    row_counts.front() -= item.count;
  }
  return keys;
}

}  // namespace holdall::detail
