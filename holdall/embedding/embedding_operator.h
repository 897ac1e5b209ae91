// What the local and the sharded operator have in common. See docs/operator.md.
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
#include "holdall/embedding/table_chunks.h"

namespace holdall {

class Observer;

namespace detail {
struct LookupState;
class OperatorCore;
}  // namespace detail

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
  /// For a caller that has merged equal bags itself: in the next forward pass, the observers see this batch
  /// in place of the merged one. Its arrays must lie in the host's memory, and last until that pass returns.
  void show_next_as(const Batch& batch);

 private:
  friend class EmbeddingOperator;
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

/// Many embedding tables behind one lookup, with the optimizer fused into the backward pass. The subclasses
/// add only constructors and ways to reach the tables, so one can be moved into this class.
class EmbeddingOperator {
 public:
  virtual ~EmbeddingOperator();
  EmbeddingOperator(EmbeddingOperator&&) noexcept;
  EmbeddingOperator& operator=(EmbeddingOperator&&) noexcept;

  /// How many floats `forward` writes for this batch.
  std::size_t output_size(const Batch& batch) const;

  /// Looks up and pools the rows. The output is `[batch size, output_dim()]`; without pooling it is
  /// `[ids, dim]`; with `batch_sizes` it holds, for each rank and then each feature, `[bags, dim]`.
  void forward(const Batch& batch, std::span<float> output);
  std::vector<float> forward(const Batch& batch);
  void forward(const Batch& batch, std::span<float> output, Lookup& lookup) const;
  /// Begins what it can of a later `forward` of this batch into `lookup`. It reads no row, so updates may
  /// come between the two. A sharded operator sends the ids now.
  void prefetch(const Batch& batch, Lookup& lookup) const;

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

  /// The gradient of the per-id weights alone. It changes no row and leaves `lookup` open.
  void weight_gradient(const Lookup& lookup, std::span<const float> gradient, const WeightGradient& result);

  /// By table, the gradient that this process's batch gives its rows. It involves no other process, changes
  /// no row and leaves `lookup` open. The batch must lie in the host's memory.
  std::vector<SparseGradient> own_gradient(const Lookup& lookup, std::span<const float> gradient) const;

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
  /// For going on from a saved run: the seed of what is random from now on. Remote tables refuse it.
  void set_seed(std::uint64_t seed);

  /// The parts of the tables that this process holds, with their own memory.
  std::vector<HeldShard> shards();
  /// Reads and writes weights and optimizer state wherever they lie, on parameter servers too.
  TableChunks chunks();

  /// The bad ids and offsets that were repaired so far.
  std::int64_t bounds_violations() const;
  /// The size of what this process holds of the tables and their optimizer state.
  std::size_t memory_bytes() const;

 protected:
  explicit EmbeddingOperator(std::unique_ptr<detail::OperatorCore> core);

  detail::OperatorCore& core() const { return *core_; }
  static detail::LookupState& state_of(Lookup& lookup);
  /// Throws unless it holds a forward pass of this operator that awaits its backward pass.
  detail::LookupState& open_state(const Lookup& lookup) const;
  /// Throws unless a backward pass with these arguments can follow.
  detail::LookupState& open_state(const Lookup& lookup, std::span<const float> gradient,
                                  const WeightGradient& weight_gradient = {}) const;
  Lookup& last_lookup() { return last_lookup_; }
  static bool is_observed(const Lookup& lookup) { return lookup.observed_; }

 private:
  std::unique_ptr<detail::OperatorCore> core_;
  Lookup last_lookup_;
};

}  // namespace holdall
