// Internal: what Holdall's own back ends give beyond moving bytes. A plug-in needs this header and no
// library.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "holdall/distributed/array.h"
#include "holdall/distributed/transport.h"

namespace holdall::detail {

inline constexpr int kAnyPeer = -1;

using ByteSpan = std::span<std::byte>;
/// The bytes of each rank's part. The parts lie back to back, in the order of the ranks.
using PartSizes = std::span<const std::size_t>;

/// The dtype is an integer type, float32 or float64, and the operation is not `avg`.
struct Reduction {
  distributed::ReduceOp op = distributed::ReduceOp::sum;
  distributed::DataType dtype = distributed::DataType::uint8;
  /// Sets `result` to the combination of two arrays of that many bytes. It may be one of them.
  void (*combine)(distributed::ReduceOp op, distributed::DataType dtype, void* result, const void* first,
                  const void* second, std::size_t bytes) = nullptr;
};

/// An engine's collectives among the ranks of one group, on host memory. The ranks have agreed on each call,
/// and none moves much more than 1 GiB. A call blocks, and throws soon after its transport is closed.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual bool supports(const Reduction&) const { return true; }

  virtual void broadcast(ByteSpan values, int root) = 0;
  virtual void all_reduce(ByteSpan values, const Reduction& reduction) = 0;
  /// Only the root's values change.
  virtual void reduce(ByteSpan values, int root, const Reduction& reduction) = 0;
  /// This rank's part is in its place already.
  virtual void all_gather(ByteSpan parts, PartSizes sizes) = 0;
  /// For these two, all parts have one size, and `parts` is empty except at the root.
  virtual void gather(ByteSpan parts, ByteSpan own, int root) = 0;
  virtual void scatter(ByteSpan own, ByteSpan parts, int root) = 0;
  virtual void reduce_scatter(ByteSpan own, ByteSpan parts, PartSizes sizes, const Reduction& reduction) = 0;
  virtual void all_to_all(ByteSpan output, PartSizes output_sizes, ByteSpan input, PartSizes input_sizes) = 0;

 protected:
  static ByteSpan part_of(ByteSpan parts, PartSizes sizes, int rank) {
    return parts.subspan(std::accumulate(sizes.begin(), sizes.begin() + rank, std::size_t{0}), sizes[rank]);
  }

  /// For an engine that has no reduce-scatter.
  void reduce_and_take_part(ByteSpan own, ByteSpan parts, PartSizes sizes, int rank,
                            const Reduction& reduction) {
    std::vector<std::byte> copy(parts.begin(), parts.end());
    all_reduce(copy, reduction);
    std::ranges::copy(part_of(copy, sizes, rank), own.begin());
  }
};

/// It also receives frames from `kAnyPeer`, so it needs no thread for each peer. Such a receive need not
/// notice a lost peer. It may have collectives of its own.
class NativeTransport : public distributed::Transport {
 public:
  /// All members call it, and it may block. `context` is the same on all of them, and differs between groups.
  /// Null stands for the generic collectives.
  virtual std::unique_ptr<Communicator> make_communicator(const std::vector<int>&, std::uint64_t) {
    return nullptr;
  }
};

}  // namespace holdall::detail
