#include "holdall/data/vocabulary.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace holdall::detail {

Vocabulary::Vocabulary(std::vector<std::uint64_t> keys)
    : keys_(std::move(keys)), slots_(std::bit_ceil(2 * keys_.size() + 1)) {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    std::size_t slot = keys_[i] & mask;
    while (slots_[slot] != 0) slot = (slot + 1) & mask;
    slots_[slot] = static_cast<std::uint32_t>(i + 1);
  }
}

Vocabulary Vocabulary::from_counts(KeyCounter& counter, std::int64_t min_count, std::int64_t max_size,
                                   std::vector<std::int64_t>& row_counts) {
  const auto commoner = [](const KeyCount& a, const KeyCount& b) {
    return a.count != b.count ? a.count > b.count : a.key < b.key;
  };
  std::vector<KeyCount> kept;
  const auto keep_commonest = [&] {
    if (std::ssize(kept) <= max_size) return;
    std::ranges::nth_element(kept, kept.begin() + max_size, commoner);
    kept.resize(max_size);
  };
  std::int64_t total = 0;
  counter.drain([&](KeyCount item) {
    total += item.count;
    if (item.count >= min_count) kept.push_back(item);
    if (std::ssize(kept) > 2 * max_size) keep_commonest();
  });
  keep_commonest();
  std::ranges::sort(kept, commoner);

  std::vector<std::uint64_t> keys;
  keys.reserve(kept.size());
  row_counts = {total};
  for (const KeyCount& item : kept) {
    keys.push_back(item.key);
    row_counts.push_back(item.count);
    row_counts.front() -= item.count;
  }
  return Vocabulary(std::move(keys));
}

}  // namespace holdall::detail
