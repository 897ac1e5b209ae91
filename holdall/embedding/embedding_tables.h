// The embedding operator. See docs/operator.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "holdall/base/error.h"
#include "holdall/embedding/batch.h"
#include "holdall/embedding/optimizer.h"
#include "holdall/embedding/options.h"
#include "holdall/embedding/table.h"

namespace holdall {

class Observer;

namespace detail {
struct LookupState;
}

/// What a forward pass leaves for its backward pass. Keep several to have several passes open at once,
/// and reuse them to avoid allocating.
class Lookup {
 public:
  Lookup();
  ~Lookup();
  Lookup(Lookup&&) noexcept;
  Lookup& operator=(Lookup&&) noexcept;

  /// The bad ids and offsets that were repaired in its batch.
  std::int64_t bounds_violations() const;
  /// Passes with an unobserved lookup, as for validation, are no steps to the operator's observers.
  void set_observed(bool observed) { observed_ = observed; }

 private:
  friend class EmbeddingTables;
  bool observed_ = true;
  std::unique_ptr<detail::LookupState> state_;
};

/// The gradient of `Batch::weights`, which `backward` can return.
struct WeightGradient {
  /// One value for each id, or empty for no gradient.
  std::span<float> values;
  /// One flag for each feature, or empty for all. A feature with flag 0 gets zeros.
  std::span<const std::uint8_t> features;
};

/// Many embedding tables behind one lookup, with the optimizer fused into the backward pass.
/// Const methods may run on several threads at once; the others need the object to themselves.
class EmbeddingTables {
 public:
  explicit EmbeddingTables(std::vector<Table> tables, const Optimizer& optimizer = {},
                           EmbeddingOptions options = {});
  /// An operator that works in the caller's memory, which `borrow` gives it. Its tables may be empty.
  static EmbeddingTables without_memory(std::vector<Table> tables, const Optimizer& optimizer = {},
                                        EmbeddingOptions options = {});
  /// Uses this memory, as it is, until the next call. It must outlive that use.
  void borrow(std::span<const TableMemory> memory);

  ~EmbeddingTables();
  EmbeddingTables(EmbeddingTables&&) noexcept;
  EmbeddingTables& operator=(EmbeddingTables&&) noexcept;

  /// How many floats `forward` writes for this batch.
  std::size_t output_size(const Batch& batch) const;

  /// Looks up and pools the rows. The output is `[batch size, output_dim()]`; without pooling it is
  /// `[ids, dim]`; with `batch_sizes` it holds, for each rank and then each feature, `[bags, dim]`.
  void forward(const Batch& batch, std::span<float> output);
  std::vector<float> forward(const Batch& batch);
  void forward(const Batch& batch, std::span<float> output, Lookup& lookup) const;
  /// Fills `lookup` as `forward` would, without reading a row, and without logging or counting violations.
  void prepare(const Batch& batch, Lookup& lookup) const;

  /// Updates the rows of the last `forward`, or of `lookup`, from the gradient of its output, with the
  /// optimizer settings of that moment. A forward pass allows one backward pass. Whatever was
  /// accumulated joins in this update.
  void backward(std::span<const float> gradient, const WeightGradient& weight_gradient = {});
  void backward(Lookup& lookup, std::span<const float> gradient, const WeightGradient& weight_gradient = {});

  /// Like `backward`, but it changes no row: it keeps a copy of the ids and the gradient for the next update.
  void accumulate(std::span<const float> gradient, const WeightGradient& weight_gradient = {});
  void accumulate(Lookup& lookup, std::span<const float> gradient,
                  const WeightGradient& weight_gradient = {});
  /// One update from all that was accumulated, if anything was, with the optimizer settings of now.
  void apply_accumulated();
  void discard_accumulated();
  /// How many backward passes wait for an update.
  std::int64_t accumulated() const;

  /// These three serve an optimizer outside the operator. They change no row and leave `lookup` open.
  void weight_gradient(const Lookup& lookup, std::span<const float> gradient, const WeightGradient& result);
  /// Adds each table's gradient to its `[rows, dim]` array in `sums`. A frozen table's may be empty.
  void add_dense_gradient(const Lookup& lookup, std::span<const float> gradient,
                          std::span<const std::span<float>> sums);
  std::vector<SparseGradient> sparse_gradient(const Lookup& lookup, std::span<const float> gradient);

  /// A frozen table gets no update, and no gradient is returned or accumulated for it.
  void set_frozen(std::size_t table, bool frozen);

  /// Shows each later pass to a monitor. `name` tells apart the operators that share one.
  void add_observer(std::shared_ptr<Observer> observer, std::string name = {});
  void remove_observer(const Observer& observer);
  /// The number of forward passes so far, by which observers know the steps.
  std::int64_t observed_steps() const;
  void set_observed_steps(std::int64_t steps);

  const std::vector<Table>& tables() const;
  /// `feature_tables` is filled in.
  const EmbeddingOptions& options() const;
  /// The sum of the features' widths.
  std::int64_t output_dim() const;

  const Optimizer& optimizer() const;
  /// Changes any setting but the kind.
  void set_optimizer(const Optimizer& optimizer);
  void set_learning_rate(float learning_rate);
  /// The number of updates so far, which Adam, LAMB and stochastic rounding depend on.
  std::int64_t step() const;
  void set_step(std::int64_t step);

  /// Copies whole rows from `first_row` on, converting between float32 and the table's precision.
  void read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values);
  /// The table's own memory: `[rows, dim]` in its precision, without padding.
  std::span<std::byte> weights(std::size_t table);
  std::span<const std::byte> weights(std::size_t table) const;
  /// The optimizer's state arrays for a table, each `[rows, dim]` or `[rows]`.
  std::vector<std::span<float>> optimizer_state(std::size_t table);

  /// The bad ids and offsets that were repaired so far.
  std::int64_t bounds_violations() const;
  /// The size of the tables and their optimizer state.
  std::size_t memory_bytes() const;

 private:
  struct Impl;
  EmbeddingTables();

  std::unique_ptr<Impl> impl_;
};

}  // namespace holdall
