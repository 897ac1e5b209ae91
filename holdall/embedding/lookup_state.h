// Internal: a checked copy of a batch, from its forward pass to its backward pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/embedding/layout.h"
#include "holdall/embedding/optimizer.h"

namespace holdall::detail {

/// Bags that one thread handles in one go.
struct Piece : BagRange {
  std::size_t first_id = 0;
  std::size_t end_id = 0;
  /// Every bag holds exactly one id, so `LookupState::offsets` is not filled in for this piece.
  bool one_id_per_bag = false;
  std::int64_t bad_ids = 0;
  /// Unless it is 0, one thread should pool this piece and its neighbours with the same number.
  std::size_t stripe = 0;

  std::size_t ids() const { return end_id - first_id; }
  std::size_t bags() const { return end_bag - first_bag; }
};

/// Counts that a device fills in. They can be read once the events of their pass have finished.
struct LateCounts {
  std::span<const std::int64_t> values;
  std::shared_ptr<const void> memory;
};

using HostBatch = std::vector<std::vector<std::byte>>;

/// A lookup's part on a GPU, which takes the place of its pieces and arrays.
class DeviceLookup {
 public:
  virtual ~DeviceLookup() = default;

  /// Waits for the pass.
  virtual std::int64_t count_violations() const = 0;
  /// Of an observed pass: the ids by table, then the bad ids.
  virtual LateCounts counts() const = 0;
  /// The pass's batch on the host, perhaps in `copy`.
  virtual Batch fetch(const Batch& batch, HostBatch& copy) const = 0;
};

struct LookupState {
  /// The operator that awaits a backward pass for this lookup, or 0.
  std::uint64_t owner = 0;
  /// The step by which observers know its forward pass, or 0, and what they watch to see that pass end.
  std::int64_t open_step = 0;
  std::shared_ptr<const void> is_open;
  /// What observers are to see of the next forward pass, in place of its own batch.
  std::optional<Batch> shown;
  Optimizer optimizer;
  std::size_t output_size = 0;
  std::int64_t violations = 0;
  std::vector<BagRange> ranges;
  /// In bag order. Without pooling, each id counts as a bag.
  std::vector<Piece> pieces;
  /// The pieces' indices by forward task, and where each task starts among those; the last is their end.
  std::vector<std::size_t> task_pieces;
  std::vector<std::size_t> task_starts;
  Scratch<std::uint32_t> ids;
  Scratch<std::uint32_t> offsets;
  /// Empty if the batch has none.
  Scratch<float> weights;
  std::shared_ptr<DeviceLookup> on_device;
  /// What an operator of another kind keeps beside this.
  std::shared_ptr<void> extra;
};

}  // namespace holdall::detail
