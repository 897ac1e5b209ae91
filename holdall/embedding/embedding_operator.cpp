#include "holdall/embedding/embedding_operator.h"

#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/embedding/cpu/table_gradients.h"
#include "holdall/embedding/operator_core.h"

namespace holdall {

using detail::fail;

namespace {

void keep_gradient(detail::OperatorCore& core, detail::LookupState& state, std::span<const float> gradient,
                   const WeightGradient& weight_gradient) {
  core.accumulate(state, gradient, weight_gradient);
  state.owner = 0;
  ++core.accumulated;
  core.last_accumulated_step = state.open_step;
}

void apply_kept(detail::OperatorCore& core, const Optimizer& settings) {
  ++core.step;
  core.apply_accumulated(settings);
  core.accumulated = 0;
}

}  // namespace

Lookup::Lookup() = default;
Lookup::~Lookup() = default;
Lookup::Lookup(Lookup&&) noexcept = default;
Lookup& Lookup::operator=(Lookup&&) noexcept = default;

void Lookup::show_next_as(const Batch& batch) {
  if (!state_) state_ = std::make_unique<detail::LookupState>();
  state_->shown = batch;
}

std::int64_t Lookup::bounds_violations() const {
  if (!state_) return 0;
  return state_->on_device ? state_->on_device->count_violations() : state_->violations;
}

EmbeddingOperator::EmbeddingOperator(std::unique_ptr<detail::OperatorCore> core) : core_(std::move(core)) {}
EmbeddingOperator::~EmbeddingOperator() = default;
EmbeddingOperator::EmbeddingOperator(EmbeddingOperator&&) noexcept = default;
EmbeddingOperator& EmbeddingOperator::operator=(EmbeddingOperator&&) noexcept = default;

detail::LookupState& EmbeddingOperator::state_of(Lookup& lookup) {
  if (!lookup.state_) lookup.state_ = std::make_unique<detail::LookupState>();
  return *lookup.state_;
}

detail::LookupState& EmbeddingOperator::open_state(const Lookup& lookup) const {
  if (!lookup.state_ || lookup.state_->owner != core_->id) {
    fail("backward needs a successful forward pass of this operator, and each allows one backward pass");
  }
  return *lookup.state_;
}

detail::LookupState& EmbeddingOperator::open_state(const Lookup& lookup, std::span<const float> gradient,
                                                   const WeightGradient& weight_gradient) const {
  detail::LookupState& state = open_state(lookup);
  if (gradient.size() != state.output_size) {
    fail("the gradient holds {} floats, but the output held {}", gradient.size(), state.output_size);
  }
  const auto& [values, features] = weight_gradient;
  if (!values.empty() && values.size() != core_->weight_count(state)) {
    fail("the weights' gradient holds {} floats, but the batch had {} weights", values.size(),
         core_->weight_count(state));
  }
  if (!features.empty() && features.size() != core_->options.feature_tables.size()) {
    fail("the weights' gradient has {} flags for {} features", features.size(),
         core_->options.feature_tables.size());
  }
  core_->check_open(state, gradient, weight_gradient);
  return state;
}

std::size_t EmbeddingOperator::output_size(const Batch& batch) const {
  std::vector<detail::BagRange> ranges;
  return detail::lay_out(batch, core_->tables, core_->options, ranges);
}

void EmbeddingOperator::forward(const Batch& batch, std::span<float> output) {
  forward(batch, output, last_lookup_);
}

std::vector<float> EmbeddingOperator::forward(const Batch& batch) {
  std::vector<float> output;
  try {
    output.resize(output_size(batch));
  } catch (const ValueError&) {
    // This refuses the batch too, and tells the other ranks if there are any.
    forward(batch, output);
    throw;
  }
  forward(batch, output);
  return output;
}

void EmbeddingOperator::forward(const Batch& batch, std::span<float> output, Lookup& lookup) const {
  detail::LookupState& state = state_of(lookup);
  core_->run_forward(batch, state, lookup.observed_, [&] { core_->forward(batch, output, state); });
}

void EmbeddingOperator::prefetch(const Batch& batch, Lookup& lookup) const {
  detail::LookupState& state = state_of(lookup);
  state.owner = 0;
  core_->prefetch(batch, state);
}

void EmbeddingOperator::backward(std::span<const float> gradient, const WeightGradient& weight_gradient) {
  backward(last_lookup_, gradient, weight_gradient);
}

void EmbeddingOperator::backward(Lookup& lookup, std::span<const float> gradient,
                                 const WeightGradient& weight_gradient) {
  const auto timing = core_->observers.begin();
  detail::LookupState& state = open_state(lookup, gradient, weight_gradient);
  if (accumulated() != 0) {
    keep_gradient(*core_, state, gradient, weight_gradient);
    apply_kept(*core_, state.optimizer);
  } else {
    state.owner = 0;
    ++core_->step;
    core_->update(state, gradient, weight_gradient);
  }
  core_->end_update(timing, state.open_step);
}

void EmbeddingOperator::accumulate(std::span<const float> gradient, const WeightGradient& weight_gradient) {
  accumulate(last_lookup_, gradient, weight_gradient);
}

void EmbeddingOperator::accumulate(Lookup& lookup, std::span<const float> gradient,
                                   const WeightGradient& weight_gradient) {
  const auto timing = core_->observers.begin();
  detail::LookupState& state = open_state(lookup, gradient, weight_gradient);
  keep_gradient(*core_, state, gradient, weight_gradient);
  core_->observers.end_backward(timing, state.open_step, {});
}

void EmbeddingOperator::apply_accumulated() {
  if (accumulated() == 0) return;
  const auto timing = core_->observers.begin();
  apply_kept(*core_, core_->optimizer);
  core_->end_update(timing, core_->last_accumulated_step);
}

void EmbeddingOperator::discard_accumulated() {
  core_->discard_accumulated();
  core_->accumulated = 0;
}

std::int64_t EmbeddingOperator::accumulated() const { return core_->accumulated; }

void EmbeddingOperator::weight_gradient(const Lookup& lookup, std::span<const float> gradient,
                                        const WeightGradient& result) {
  core_->find_weight_gradient(open_state(lookup, gradient, result), gradient, result);
}

std::vector<SparseGradient> EmbeddingOperator::own_gradient(const Lookup& lookup,
                                                            std::span<const float> gradient) const {
  const detail::LookupState& state = open_state(lookup, gradient);
  if (state.on_device) detail::fail("own_gradient needs a batch in the host's memory, not on a GPU");
  detail::CpuBackward backward;
  return detail::sparse_gradient(backward, {.tables = core_->storage.shapes(),
                                            .options = core_->options,
                                            .lookup = state,
                                            .frozen = core_->frozen,
                                            .gradient = gradient});
}

void EmbeddingOperator::set_frozen(std::size_t table, bool frozen) {
  core_->frozen[core_->checked(table)] = frozen ? 1 : 0;
}

void EmbeddingOperator::add_observer(std::shared_ptr<Observer> observer, std::string name) {
  OperatorInfo info{std::move(name), core_->tables, core_->options.feature_tables, core_->options.pooling};
  for (std::size_t table = 0; table < info.tables.size(); ++table)
    info.memory_bytes.push_back(core_->held_bytes(table));
  core_->observers.add(std::move(observer), std::move(info));
}

void EmbeddingOperator::remove_observer(const Observer& observer) { core_->observers.remove(observer); }

std::int64_t EmbeddingOperator::observed_steps() const { return core_->observers.steps; }

void EmbeddingOperator::set_observed_steps(std::int64_t steps) {
  if (steps < 0 || steps > INT64_MAX / 2) fail("the steps must be from 0 to 2^62, not {}", steps);
  core_->observers.steps = steps;
}

const std::vector<Table>& EmbeddingOperator::tables() const { return core_->tables; }

const EmbeddingOptions& EmbeddingOperator::options() const { return core_->options; }

std::int64_t EmbeddingOperator::output_dim() const {
  std::int64_t width = 0;
  for (const int table : core_->options.feature_tables) width += core_->tables[table].dim;
  return width;
}

const Optimizer& EmbeddingOperator::optimizer() const { return core_->optimizer; }

void EmbeddingOperator::set_optimizer(const Optimizer& optimizer) {
  if (optimizer.kind != core_->optimizer.kind) {
    fail("the optimizer cannot change from {} to {}: their state differs", name_of(core_->optimizer.kind),
         name_of(optimizer.kind));
  }
  validate(optimizer);
  core_->check_supported(optimizer);
  core_->optimizer = optimizer;
}

void EmbeddingOperator::set_learning_rate(float learning_rate) {
  // A schedule calls this in every step, so it checks the one field alone.
  if (!std::isfinite(learning_rate) || learning_rate < 0) {
    fail("learning_rate: must be finite and at least 0, not {}", learning_rate);
  }
  core_->optimizer.learning_rate = learning_rate;
}

std::int64_t EmbeddingOperator::step() const { return core_->step; }

void EmbeddingOperator::set_step(std::int64_t step) {
  if (step < 0 || step > INT64_MAX / 2) fail("the step must be from 0 to 2^62, not {}", step);
  // A fault that came to light later would take earlier updates back from the new count.
  if (step != core_->step) core_->finish_passes();
  core_->step = step;
}

void EmbeddingOperator::set_seed(std::uint64_t seed) {
  if (!core_->follows_seed()) fail("the seed of these tables cannot change");
  core_->options.seed = seed;
}

std::vector<HeldShard> EmbeddingOperator::shards() { return core_->shards(); }

TableChunks EmbeddingOperator::chunks() { return {core_->tables, core_->optimizer.kind, core_->access()}; }

std::int64_t EmbeddingOperator::bounds_violations() const {
  if (core_->options.bounds_check != BoundsCheck::error) core_->finish_passes();
  return core_->violations;
}

std::size_t EmbeddingOperator::memory_bytes() const { return core_->memory_bytes(); }

}  // namespace holdall
