// Internal: a group's collectives on host memory, in the terms that every engine has.
#pragma once

#include <memory>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/distributed/collectives/collective.h"

namespace holdall::detail {

class ProgressEngine;

/// It packs arrays that lie apart, cuts large ones into pieces, and gives every back end the same dtypes and
/// reductions. Its methods block, and one thread at a time may call them. It does not own its group.
class HostCollectives {
 public:
  /// `members` are global ranks, and `rank` counts among them. It may block until all of them have come.
  HostCollectives(const std::shared_ptr<ProgressEngine>& progress,
                  std::shared_ptr<const std::vector<int>> members, int rank, std::uint64_t context);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_->size()); }
  int global_rank(int rank) const { return (*members_)[rank]; }

  /// The ranks have agreed on it. An all-to-all needs `sent_bytes`, the sum of all ranks' inputs.
  void run(const Collective& call, std::uint64_t sent_bytes = 0);
  /// An all-reduce of 64-bit integers.
  void sum(ByteSpan words);
  /// For an all-to-all of these parts, how many bytes each rank would send to this one.
  std::vector<std::uint64_t> exchange_sizes(const Parts& inputs);

 private:
  void run_as_float32(const Collective& call);
  void run_piece(const Collective& call, const Parts& inputs, const Parts& outputs);
  Communicator& communicator() const { return native_ ? *native_ : *generic_; }

  std::shared_ptr<const std::vector<int>> members_;
  int rank_;
  std::unique_ptr<Communicator> generic_;
  /// Null if the back end only moves bytes.
  std::unique_ptr<Communicator> native_;
  Scratch<std::byte> packed_inputs_;
  Scratch<std::byte> packed_outputs_;
};

}  // namespace holdall::detail
