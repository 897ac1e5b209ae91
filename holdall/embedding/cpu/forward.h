// Internal: the forward pass on the CPU.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/embedding/cpu/kernels.h"
#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

struct ForwardResult {
  /// The pass gave up, and the output is incomplete. A first offset above 0 does not count here.
  bool bad_offsets = false;
  /// These were looked up as row 0.
  std::int64_t bad_ids = 0;
};

/// Sums the rows of a piece whose ids are checked. Several threads call it at once.
class Pooler {
 public:
  /// It may lower the piece's count of bad ids.
  virtual void pool(const LookupState& lookup, Piece& piece) const = 0;

 protected:
  ~Pooler() = default;
};

/// Whether an output of this size is better written straight to memory. See `SumJob::streams`.
bool is_streamed(std::size_t output_bytes);

/// For tables that can be trained.
class FloatPooler final : public Pooler {
 public:
  FloatPooler(std::span<const TableView> tables, Pooling pooling, std::span<float> output);

  void pool(const LookupState& lookup, Piece& piece) const override;

 private:
  std::span<const TableView> tables_;
  Pooling pooling_;
  float* output_;
  bool streams_;
};

/// The piece's bags, as yet without a table and an output.
SumJob sum_job_for(const LookupState& lookup, const Piece& piece, Pooling pooling);

/// Checks the batch, copies it to `lookup` and pools it, piece by piece, while each piece is in the cache.
/// `lookup.ranges` must describe the batch. `pooler` may be null.
ForwardResult cpu_forward(std::span<const TableView> tables, Pooling pooling, const Batch& batch,
                          const Pooler* pooler, LookupState& lookup);

/// Pools a batch that is already in `lookup`.
void pool_lookup(std::span<const TableView> tables, Pooling pooling, const LookupState& lookup,
                 std::span<float> output);

}  // namespace holdall::detail
