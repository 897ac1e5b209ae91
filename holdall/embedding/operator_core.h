// Internal: the state that every kind of operator has, and the passes that each does in its own way.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "holdall/embedding/embedding_operator.h"
#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/observer_set.h"
#include "holdall/embedding/shard_access.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

class Pooler;

/// EmbeddingOperator checks the arguments of the backward passes, counts the steps and tells the observers.
class OperatorCore {
 public:
  OperatorCore(std::vector<Table> its_tables, const Optimizer& its_optimizer, EmbeddingOptions its_options);
  virtual ~OperatorCore() = default;
  OperatorCore(const OperatorCore&) = delete;
  OperatorCore& operator=(const OperatorCore&) = delete;

  virtual void prefetch(const Batch&, LookupState&) const {}
  virtual void forward(const Batch& batch, std::span<float> output, LookupState& lookup) const = 0;
  /// Throws if this open lookup allows no backward pass with these arguments after all.
  virtual void check_open(const LookupState&, std::span<const float>, const WeightGradient&) const {}
  virtual std::size_t weight_count(const LookupState& lookup) const { return lookup.weights.size(); }
  /// Waits for passes that run beside the caller, and throws what they found.
  virtual void finish_passes() const {}
  /// With the lookup's optimizer settings, as update number `step`.
  virtual void update(LookupState& lookup, std::span<const float> gradient, const WeightGradient& result) = 0;
  virtual void find_weight_gradient(LookupState& lookup, std::span<const float> gradient,
                                    const WeightGradient& result) = 0;
  virtual void accumulate(LookupState& lookup, std::span<const float> gradient,
                          const WeightGradient& result) = 0;
  virtual void apply_accumulated(const Optimizer& settings) = 0;
  virtual void discard_accumulated() = 0;

  /// By table, how many rows the last update changed.
  virtual std::span<const std::int64_t> distinct_rows() const = 0;
  /// If a device fills those in later, what keeps them.
  virtual std::shared_ptr<const void> late_memory() const { return nullptr; }
  virtual std::vector<HeldShard> shards() = 0;
  virtual std::shared_ptr<const ShardAccess> access() { return access_to(shards()); }
  virtual std::size_t memory_bytes() const = 0;
  /// Of this process's part of a table, with its optimizer state.
  virtual std::size_t held_bytes(std::size_t table) const {
    return table_bytes(tables[table], optimizer.kind);
  }
  /// Whether a change of `options.seed` takes effect.
  virtual bool follows_seed() const { return false; }
  /// Throws for valid settings that this operator cannot honour.
  virtual void check_supported(const Optimizer&) const {}

  std::size_t checked(std::size_t table) const;
  /// Checks that the values are whole rows within the table, and returns the position of the first.
  std::size_t check_rows(std::size_t table, std::int64_t first_row, std::size_t values) const;
  /// Checks the lengths of the batch's arrays, and the output's size if there is one.
  void lay_out_batch(const Batch& batch, std::optional<std::size_t> output_size, LookupState& lookup) const;
  /// After that, copies the batch into `lookup`, repaired if the options allow. Unless `output` is empty, it
  /// also sums the rows.
  void take_batch(Batch batch, std::span<const TableView> views, std::span<float> output,
                  LookupState& lookup) const;
  void take_batch_with(Batch batch, std::span<const TableView> views, const Pooler* pooler,
                       LookupState& lookup) const;
  void count_violations(const Batch& batch, const LookupState& lookup) const;
  /// True once, and only if repairs are to be logged.
  bool is_first_warning() const {
    return options.bounds_check == BoundsCheck::warn && !warned_.exchange(true);
  }
  void check_dense_gradients(std::span<const std::span<float>> sums) const;
  /// Tells the observers of a pass that gave rows their gradient.
  void end_update(const std::shared_ptr<PassTiming>& timing, std::int64_t observed_step) const {
    if (timing) observers.end_backward(timing, observed_step, {distinct_rows(), late_memory()});
  }

  /// Runs `pass`, which fills `lookup`, as one forward pass.
  template <class Pass>
  void run_forward(const Batch& batch, LookupState& lookup, bool is_observed, const Pass& pass) const {
    lookup.open_step = 0;
    lookup.is_open.reset();
    lookup.on_device = nullptr;
    lookup.owner = 0;
    const std::optional<Batch> shown = std::exchange(lookup.shown, std::nullopt);
    const auto timing = is_observed ? observers.begin() : nullptr;
    pass();
    count_violations(batch, lookup);
    lookup.optimizer = optimizer;
    lookup.owner = id;
    if (is_observed) observers.end_forward(timing, batch, lookup, shown);
  }

  /// Runs `pass`, which fills `lookup` and reads no row.
  template <class Pass>
  void run_prepare(LookupState& lookup, bool is_observed, const Pass& pass) const {
    lookup.open_step = 0;
    lookup.on_device = nullptr;
    lookup.owner = 0;
    pass();
    lookup.optimizer = optimizer;
    lookup.owner = id;
    // It stands in for an earlier forward pass, which is most likely the last.
    if (is_observed) lookup.open_step = observers.steps;
  }

  const std::uint64_t id;
  std::vector<Table> tables;
  Optimizer optimizer;
  EmbeddingOptions options;
  TableStorage storage;
  std::vector<std::uint8_t> frozen;
  /// Any call may find that a GPU has refused some updates, and take them back.
  mutable std::int64_t step = 0;
  mutable std::int64_t accumulated = 0;
  std::int64_t last_accumulated_step = 0;
  ObserverSet observers;
  mutable std::atomic<std::int64_t> violations{0};

 private:
  mutable std::atomic<bool> warned_{false};
};

}  // namespace holdall::detail
