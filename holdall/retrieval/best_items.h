// Internal: one query's best items so far.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace holdall::detail {

class BestItems {
 public:
  /// `excluded` is sorted, and must outlive it.
  BestItems(std::size_t k, std::span<const std::int64_t> excluded) : k_(k), excluded_(excluded) {}

  /// An item with a lower score cannot get in.
  float threshold() const {
    return is_full() ? heap_.front().score : -std::numeric_limits<float>::infinity();
  }
  bool is_full() const { return heap_.size() == k_; }
  std::size_t k() const { return k_; }
  std::size_t excluded() const { return excluded_.size(); }
  bool excludes(std::int64_t item) const { return std::ranges::binary_search(excluded_, item); }

  void offer(std::int64_t item, float score) {
    const Entry entry{score, item};
    if ((is_full() && !is_better(entry, heap_.front())) || excludes(item)) return;
    if (is_full()) {
      std::ranges::pop_heap(heap_, is_better);
      heap_.pop_back();
    }
    heap_.push_back(entry);
    std::ranges::push_heap(heap_, is_better);
  }

  void clear() { heap_.clear(); }

  /// The best first. It is of no further use afterwards.
  void write(std::int64_t* items, float* scores) {
    std::ranges::sort_heap(heap_, is_better);
    std::ranges::transform(heap_, items, &Entry::item);
    std::ranges::transform(heap_, scores, &Entry::score);
  }

 private:
  struct Entry {
    float score;
    std::int64_t item;
  };
  static bool is_better(const Entry& left, const Entry& right) {
    return left.score != right.score ? left.score > right.score : left.item < right.item;
  }

  std::size_t k_;
  std::span<const std::int64_t> excluded_;
  /// The worst is in front.
  std::vector<Entry> heap_;
};

}  // namespace holdall::detail
