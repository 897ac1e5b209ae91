// Internal: all that reading data knows about ranks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/source/inputs.h"
#include "holdall/data/source/spill.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

/// A list for each table, or for each column.
template <class T>
using Lists = std::vector<std::vector<T>>;

/// With n ranks, each parses every n-th block of the input, and ends with every n-th example. The functions
/// that are not marked otherwise are collectives, and for one rank they do nothing.
class Ranks {
 public:
  explicit Ranks(distributed::ProcessGroup group = {})
      : group_(std::move(group)), rank_(group_.rank()), size_(group_.size()) {}

  /// These six are no collectives.
  const distributed::ProcessGroup& group() const { return group_; }
  bool is_alone() const { return size_ == 1; }
  /// The first rank speaks for all, and writes what all share.
  bool is_first() const { return rank_ == 0; }
  /// Whether the block, or the example, with this number among all is this rank's.
  bool owns(std::int64_t number) const { return size_ == 1 || number % size_ == rank_; }
  /// The number among all of this rank's n-th.
  std::int64_t number_of(std::int64_t own) const { return own * size_ + rank_; }
  /// Ranks cannot share a pipe.
  void refuse_pipes(const Inputs& inputs) const;

  /// Throws ValueError unless all ranks give the same checksum of what they have read from `name`.
  void verify(std::uint64_t checksum, const std::string& name) const;

  /// Runs `body`, which holds no collective. If it throws on any rank, all throw.
  void together(std::string what, const std::function<void()>& body) const {
    on_all_or_none(group_, std::move(what), body);
  }

  template <class T>
  T sum(T own) const {
    return all_reduce(group_, own);
  }
  template <class T>
  T max(T own) const {
    return all_reduce(group_, own, distributed::ReduceOp::max);
  }
  template <class T>
  void sum_each(std::vector<T>& own) const {
    if (!is_alone()) group_.all_reduce(own).wait();
  }

  /// All ranks' items, in the order of the ranks.
  template <class T>
  std::vector<T> gather(std::string what, std::vector<T> own) const {
    return all_gather(group_, std::move(what), std::move(own));
  }
  std::vector<std::string> gather(std::string what, std::string_view own) const {
    return all_gather_texts(group_, std::move(what), own);
  }

  /// Appends all ranks' bytes to the first rank's spill, in the order of the ranks, and a few at a time.
  /// Nothing else may append meanwhile, unless this rank is alone.
  Spill::Extent gather_on_disk(const std::string& what, std::span<const std::byte> own, Spill& spill) const;

  /// Gives the other ranks copies of the first one's file, if it has one.
  void broadcast(std::optional<File>& file, const std::string& temp_dir) const;

  /// Makes each item the `+=` of all ranks' items in its place.
  template <class T>
  void merge_each(std::string what, std::vector<T>& own) const {
    if (is_alone()) return;
    const std::vector<T> all = gather(std::move(what), own);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i < own.size()) own[i] = all[i];
      if (i >= own.size()) own[i % own.size()] += all[i];
    }
  }

  /// For this rank's blocks with these numbers of rows, the number of each one's first row among all. Then
  /// follows the number of all rows.
  std::vector<std::int64_t> first_rows(std::vector<std::int64_t> rows) const;

  /// Sends each item of some blocks to the rank that `owner(item)` names by any 32-bit number. The ranks
  /// give equally many blocks with equally many lists. Returns all ranks' blocks in the order of the input,
  /// with the items that this rank owns.
  template <class T, class Owner>
  std::vector<Lists<T>> route(std::string what, std::vector<Lists<T>> blocks, const Owner& owner) const;

  /// The same for examples, of which each block has one list. `dealt` counts the examples of all ranks and
  /// calls. `size_of` gives the number of an example's words from its start.
  std::vector<Lists<std::uint32_t>> deal(std::vector<Lists<std::uint32_t>> blocks, std::int64_t& dealt,
                                         std::size_t (*size_of)(const std::uint32_t*)) const;

  /// Calls `body(i)`, which may hold collectives, for each i: side by side if this rank is alone.
  void for_each(std::size_t count, const std::function<void(std::size_t)>& body) const;

 private:
  /// `items[r]` goes to rank r, as lists that have these ends. It returns what `route` does.
  template <class T>
  std::vector<Lists<T>> exchange_lists(std::string what, const Lists<T>& items,
                                       const Lists<std::uint64_t>& ends, std::size_t lists_per_block) const;

  distributed::ProcessGroup group_;
  int rank_;
  int size_;
};

template <class T, class Owner>
std::vector<Lists<T>> Ranks::route(std::string what, std::vector<Lists<T>> blocks, const Owner& owner) const {
  if (is_alone()) return blocks;
  const std::size_t ranks = group_.size();
  Lists<T> items(ranks);
  Lists<std::uint64_t> ends(ranks);
  for (const Lists<T>& block : blocks) {
    for (const std::vector<T>& list : block) {
      for (const T& item : list)
        items[static_cast<std::uint32_t>(owner(item)) % static_cast<std::uint32_t>(ranks)].push_back(item);
      for (std::size_t rank = 0; rank < ranks; ++rank) ends[rank].push_back(items[rank].size());
    }
  }
  return exchange_lists(std::move(what), items, ends, blocks.front().size());
}

template <class T>
std::vector<Lists<T>> Ranks::exchange_lists(std::string what, const Lists<T>& items,
                                            const Lists<std::uint64_t>& ends,
                                            std::size_t lists_per_block) const {
  const Lists<std::uint64_t> their_ends = all_to_all(group_, what + " sizes", ends);
  std::vector<std::span<const std::byte>> parts;
  for (const std::vector<T>& part : items) parts.push_back(std::as_bytes(std::span(part)));
  Exchange exchange;
  exchange.start_all_to_all(group_, std::move(what), parts, nullptr);
  exchange.wait();
  std::vector<Lists<T>> routed(ends.front().size() / lists_per_block * size_);
  for (int rank = 0; rank < size_; ++rank) {
    const std::span<const T> theirs = exchange.values_from<T>(rank);
    for (std::size_t list = 0; list < their_ends[rank].size(); ++list) {
      routed[list / lists_per_block * size_ + rank].emplace_back(
          theirs.begin() + (list == 0 ? 0 : their_ends[rank][list - 1]),
          theirs.begin() + their_ends[rank][list]);
    }
  }
  return routed;
}

}  // namespace holdall::detail
