#include "holdall/embedding/embedding_tables.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/embedding/accumulator.h"
#include "holdall/embedding/cpu/backward.h"
#include "holdall/embedding/cpu/forward.h"
#include "holdall/embedding/cpu/table_gradients.h"
#include "holdall/embedding/lookup_state.h"
#include "holdall/embedding/observer_set.h"
#include "holdall/embedding/table_storage.h"

namespace holdall {

using detail::fail;
using detail::table_label;

namespace {

EmbeddingOptions complete(EmbeddingOptions options, std::span<const Table> tables) {
  if (tables.empty()) fail("the operator needs at least one table");
  std::vector<int>& feature_tables = options.feature_tables;
  if (feature_tables.empty()) {
    feature_tables.resize(tables.size());
    std::iota(feature_tables.begin(), feature_tables.end(), 0);
  }
  std::vector<bool> used(tables.size());
  for (std::size_t feature = 0; feature < feature_tables.size(); ++feature) {
    const int table = feature_tables[feature];
    if (table < 0 || table >= std::ssize(tables)) {
      fail("feature {} uses table {}, but there are {} tables", feature, table, tables.size());
    }
    used[table] = true;
  }
  for (std::size_t table = 0; table < tables.size(); ++table) {
    if (!used[table]) fail("no feature uses {}", table_label(tables, table));
    if (options.pooling == Pooling::none && tables[table].dim != tables[0].dim) {
      fail("without pooling all tables need one dim, but {} has {} and {} has {}", table_label(tables, 0),
           tables[0].dim, table_label(tables, table), tables[table].dim);
    }
  }
  return options;
}

Optimizer validated(const Optimizer& optimizer) {
  validate(optimizer);
  return optimizer;
}

std::atomic<std::uint64_t> last_operator_id{0};

}  // namespace

Lookup::Lookup() = default;
Lookup::~Lookup() = default;
Lookup::Lookup(Lookup&&) noexcept = default;
Lookup& Lookup::operator=(Lookup&&) noexcept = default;

std::int64_t Lookup::bounds_violations() const { return state_ ? state_->violations : 0; }

struct EmbeddingTables::Impl {
  Impl(std::vector<Table> its_tables, const Optimizer& its_optimizer, EmbeddingOptions its_options)
      : tables(std::move(its_tables)),
        optimizer(validated(its_optimizer)),
        options(complete(std::move(its_options), tables)),
        storage(tables, optimizer.kind),
        frozen(tables.size()) {}

  std::size_t checked(std::size_t table) const {
    if (table >= tables.size()) fail<IndexError>("there is no table {}: there are {}", table, tables.size());
    return table;
  }

  const detail::TableView& view(std::size_t table) const { return storage.views()[checked(table)]; }

  // The position of the first value of `first_row`.
  std::size_t check_rows(std::size_t table, std::int64_t first_row, std::size_t values) const {
    const detail::TableView& its = view(table);
    if (values % its.dim != 0) {
      fail("{} values are not whole rows of {}, whose dim is {}", values, table_label(tables, table),
           its.dim);
    }
    if (first_row < 0 || first_row + values / its.dim > its.rows) {
      fail<IndexError>("{} rows from row {} on are outside {}, which has {} rows", values / its.dim,
                       first_row, table_label(tables, table), its.rows);
    }
    return first_row * its.dim;
  }

  // Runs after a pass that met bad ids or gave up on bad offsets, and returns how many were repaired.
  std::int64_t repair(Batch batch, std::span<float> output, detail::LookupState& lookup,
                      detail::ForwardResult result) const {
    if (options.bounds_check == BoundsCheck::error) {
      throw IndexError(detail::first_violation(batch, tables, lookup.ranges));
    }
    if (!result.bad_offsets && batch.offsets[0] == 0) return result.bad_ids;
    std::vector<std::int64_t> offsets;
    const std::int64_t changed = detail::repair_offsets(batch, options.pooling, offsets);
    batch.offsets = offsets;
    return changed + detail::cpu_forward(storage.views(), options.pooling, batch, output, lookup).bad_ids;
  }

  // Without an output it only fills the lookup.
  void look_up(const Batch& batch, std::optional<std::span<float>> output, Lookup& lookup) const {
    if (!lookup.state_) lookup.state_ = std::make_unique<detail::LookupState>();
    detail::LookupState& state = *lookup.state_;
    state.open_step = 0;
    if (output) state.is_open.reset();
    state.owner = 0;
    const auto timing = output && lookup.observed_ ? observers.begin() : nullptr;
    state.output_size = detail::lay_out(batch, tables, options, state.ranges);
    if (output && output->size() != state.output_size) {
      fail("the output holds {} floats, but this batch needs {}", output->size(), state.output_size);
    }
    const std::span<float> target = output.value_or(std::span<float>());
    const auto result = detail::cpu_forward(storage.views(), options.pooling, batch, target, state);
    const bool is_clean = !result.bad_offsets && result.bad_ids == 0 && batch.offsets[0] == 0;
    state.violations = is_clean ? 0 : repair(batch, target, state, result);
    if (output && !is_clean) {
      violations += state.violations;
      if (options.bounds_check == BoundsCheck::warn && !warned.exchange(true)) {
        log(LogLevel::warning, detail::first_violation(batch, tables, state.ranges) +
                                   ". This and later cases are repaired and counted");
      }
    }
    state.optimizer = optimizer;
    state.owner = id;
    if (!lookup.observed_) return;
    if (output) return observers.end_forward(timing, batch, state);
    // `prepare` stands in for an earlier forward pass, which is most likely the last.
    state.open_step = observers.steps;
  }

  // Checks that the arguments of a backward pass belong together.
  detail::BackwardPass pass_for(const Lookup& lookup, std::span<const float> gradient,
                                const WeightGradient& weight_gradient = {}) const {
    if (!lookup.state_ || lookup.state_->owner != id) {
      fail("backward needs a successful forward pass of this operator, and each allows one backward pass");
    }
    const detail::LookupState& state = *lookup.state_;
    if (gradient.size() != state.output_size) {
      fail("the gradient holds {} floats, but the output held {}", gradient.size(), state.output_size);
    }
    const auto& [values, features] = weight_gradient;
    if (!values.empty() && values.size() != state.weights.size()) {
      fail("the weights' gradient holds {} floats, but the batch had {} weights", values.size(),
           state.weights.size());
    }
    if (!features.empty() && features.size() != options.feature_tables.size()) {
      fail("the weights' gradient has {} flags for {} features", features.size(),
           options.feature_tables.size());
    }
    return {.tables = storage.views(),
            .options = options,
            .lookup = state,
            .optimizer = state.optimizer,
            .frozen = frozen,
            .gradient = gradient,
            .weight_gradient = values,
            .weight_gradient_features = features};
  }

  void accumulate(Lookup& lookup, std::span<const float> gradient, const WeightGradient& weight_gradient) {
    backward.find_weight_gradient(pass_for(lookup, gradient, weight_gradient));
    accumulator.add(*lookup.state_, gradient, frozen);
    lookup.state_->owner = 0;
    last_accumulated_step = lookup.state_->open_step;
  }

  void apply_accumulated(const Optimizer& settings) {
    backward.run({.tables = storage.views(),
                  .options = options,
                  .lookup = accumulator.lookup(),
                  .optimizer = settings,
                  .frozen = frozen,
                  .step = ++step,
                  .gradient = accumulator.gradient()});
    accumulator.clear();
  }

  const std::uint64_t id = ++last_operator_id;
  std::vector<Table> tables;
  Optimizer optimizer;
  EmbeddingOptions options;
  detail::TableStorage storage;
  std::vector<std::uint8_t> frozen;
  std::int64_t step = 0;
  Lookup last_lookup;
  detail::Accumulator accumulator;
  std::int64_t last_accumulated_step = 0;
  detail::CpuBackward backward;
  detail::ObserverSet observers;
  mutable std::atomic<std::int64_t> violations{0};
  mutable std::atomic<bool> warned{false};
};

EmbeddingTables::EmbeddingTables(std::vector<Table> tables, const Optimizer& optimizer,
                                 EmbeddingOptions options)
    : impl_(std::make_unique<Impl>(std::move(tables), optimizer, std::move(options))) {
  impl_->storage.allocate(impl_->tables, impl_->options.seed);
}

EmbeddingTables EmbeddingTables::without_memory(std::vector<Table> tables, const Optimizer& optimizer,
                                                EmbeddingOptions options) {
  EmbeddingTables result;
  result.impl_ = std::make_unique<Impl>(std::move(tables), optimizer, std::move(options));
  return result;
}

void EmbeddingTables::borrow(std::span<const TableMemory> memory) {
  impl_->storage.borrow(impl_->tables, memory);
}

EmbeddingTables::EmbeddingTables() = default;
EmbeddingTables::~EmbeddingTables() = default;
EmbeddingTables::EmbeddingTables(EmbeddingTables&&) noexcept = default;
EmbeddingTables& EmbeddingTables::operator=(EmbeddingTables&&) noexcept = default;

std::size_t EmbeddingTables::output_size(const Batch& batch) const {
  std::vector<detail::BagRange> ranges;
  return detail::lay_out(batch, impl_->tables, impl_->options, ranges);
}

void EmbeddingTables::forward(const Batch& batch, std::span<float> output) {
  forward(batch, output, impl_->last_lookup);
}

std::vector<float> EmbeddingTables::forward(const Batch& batch) {
  if (impl_->last_lookup.state_) impl_->last_lookup.state_->owner = 0;
  std::vector<float> output(output_size(batch));
  forward(batch, output);
  return output;
}

void EmbeddingTables::forward(const Batch& batch, std::span<float> output, Lookup& lookup) const {
  impl_->look_up(batch, output, lookup);
}

void EmbeddingTables::prepare(const Batch& batch, Lookup& lookup) const {
  impl_->look_up(batch, std::nullopt, lookup);
}

void EmbeddingTables::backward(std::span<const float> gradient, const WeightGradient& weight_gradient) {
  backward(impl_->last_lookup, gradient, weight_gradient);
}

void EmbeddingTables::backward(Lookup& lookup, std::span<const float> gradient,
                               const WeightGradient& weight_gradient) {
  const auto timing = impl_->observers.begin();
  if (accumulated() != 0) {
    impl_->accumulate(lookup, gradient, weight_gradient);
    impl_->apply_accumulated(lookup.state_->optimizer);
  } else {
    detail::BackwardPass pass = impl_->pass_for(lookup, gradient, weight_gradient);
    lookup.state_->owner = 0;
    pass.step = ++impl_->step;
    impl_->backward.run(pass);
  }
  impl_->observers.end_backward(timing, lookup.state_->open_step, impl_->backward.distinct_rows());
}

void EmbeddingTables::accumulate(std::span<const float> gradient, const WeightGradient& weight_gradient) {
  accumulate(impl_->last_lookup, gradient, weight_gradient);
}

void EmbeddingTables::accumulate(Lookup& lookup, std::span<const float> gradient,
                                 const WeightGradient& weight_gradient) {
  const auto timing = impl_->observers.begin();
  impl_->accumulate(lookup, gradient, weight_gradient);
  impl_->observers.end_backward(timing, lookup.state_->open_step, {});
}

void EmbeddingTables::apply_accumulated() {
  if (accumulated() == 0) return;
  const auto timing = impl_->observers.begin();
  impl_->apply_accumulated(impl_->optimizer);
  impl_->observers.end_backward(timing, impl_->last_accumulated_step, impl_->backward.distinct_rows());
}

void EmbeddingTables::discard_accumulated() { impl_->accumulator.clear(); }

std::int64_t EmbeddingTables::accumulated() const { return impl_->accumulator.passes(); }

void EmbeddingTables::weight_gradient(const Lookup& lookup, std::span<const float> gradient,
                                      const WeightGradient& result) {
  impl_->backward.find_weight_gradient(impl_->pass_for(lookup, gradient, result));
}

void EmbeddingTables::add_dense_gradient(const Lookup& lookup, std::span<const float> gradient,
                                         std::span<const std::span<float>> sums) {
  const std::vector<Table>& tables = impl_->tables;
  if (sums.size() != tables.size()) fail("there are {} gradients for {} tables", sums.size(), tables.size());
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const std::int64_t needed = tables[table].rows * tables[table].dim;
    if (impl_->frozen[table] == 0 && std::ssize(sums[table]) != needed) {
      fail("the gradient of {} needs {} floats, not {}", table_label(tables, table), needed,
           sums[table].size());
    }
  }
  const auto timing = impl_->observers.begin();
  detail::add_dense_gradient(impl_->backward, impl_->pass_for(lookup, gradient), sums);
  impl_->observers.end_backward(timing, lookup.state_->open_step, impl_->backward.distinct_rows());
}

std::vector<SparseGradient> EmbeddingTables::sparse_gradient(const Lookup& lookup,
                                                             std::span<const float> gradient) {
  const auto timing = impl_->observers.begin();
  auto gradients = detail::sparse_gradient(impl_->backward, impl_->pass_for(lookup, gradient));
  impl_->observers.end_backward(timing, lookup.state_->open_step, impl_->backward.distinct_rows());
  return gradients;
}

void EmbeddingTables::set_frozen(std::size_t table, bool frozen) {
  impl_->frozen[impl_->checked(table)] = frozen ? 1 : 0;
}

void EmbeddingTables::add_observer(std::shared_ptr<Observer> observer, std::string name) {
  OperatorInfo info{std::move(name), impl_->tables, impl_->options.feature_tables, impl_->options.pooling};
  for (const Table& table : info.tables)
    info.memory_bytes.push_back(detail::table_bytes(table, impl_->optimizer.kind));
  impl_->observers.add(std::move(observer), std::move(info));
}

void EmbeddingTables::remove_observer(const Observer& observer) { impl_->observers.remove(observer); }

std::int64_t EmbeddingTables::observed_steps() const { return impl_->observers.steps; }

void EmbeddingTables::set_observed_steps(std::int64_t steps) {
  if (steps < 0 || steps > INT64_MAX / 2) fail("the steps must be from 0 to 2^62, not {}", steps);
  impl_->observers.steps = steps;
}

const std::vector<Table>& EmbeddingTables::tables() const { return impl_->tables; }

const EmbeddingOptions& EmbeddingTables::options() const { return impl_->options; }

std::int64_t EmbeddingTables::output_dim() const {
  std::int64_t width = 0;
  for (const int table : impl_->options.feature_tables) width += impl_->tables[table].dim;
  return width;
}

const Optimizer& EmbeddingTables::optimizer() const { return impl_->optimizer; }

void EmbeddingTables::set_optimizer(const Optimizer& optimizer) {
  if (optimizer.kind != impl_->optimizer.kind) {
    fail("the optimizer cannot change from {} to {}: their state differs", name_of(impl_->optimizer.kind),
         name_of(optimizer.kind));
  }
  impl_->optimizer = validated(optimizer);
}

void EmbeddingTables::set_learning_rate(float learning_rate) {
  // A schedule calls this in every step, so it checks the one field alone.
  if (!std::isfinite(learning_rate) || learning_rate < 0) {
    fail("learning_rate: must be finite and at least 0, not {}", learning_rate);
  }
  impl_->optimizer.learning_rate = learning_rate;
}

std::int64_t EmbeddingTables::step() const { return impl_->step; }

void EmbeddingTables::set_step(std::int64_t step) {
  if (step < 0 || step > INT64_MAX / 2) fail("the step must be from 0 to 2^62, not {}", step);
  impl_->step = step;
}

void EmbeddingTables::read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const {
  impl_->view(table).read(impl_->check_rows(table, first_row, values.size()), values);
}

void EmbeddingTables::write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values) {
  impl_->view(table).write(impl_->check_rows(table, first_row, values.size()), values);
}

std::span<std::byte> EmbeddingTables::weights(std::size_t table) {
  const detail::TableView& view = impl_->view(table);
  return {view.weights, view.rows * view.row_bytes()};
}

std::span<const std::byte> EmbeddingTables::weights(std::size_t table) const {
  const detail::TableView& view = impl_->view(table);
  return {view.weights, view.rows * view.row_bytes()};
}

std::vector<std::span<float>> EmbeddingTables::optimizer_state(std::size_t table) {
  const detail::TableView& view = impl_->view(table);
  std::vector<std::span<float>> arrays;
  for (std::size_t slot = 0; slot < view.state.size(); ++slot) {
    if (view.state_dim[slot] != 0) arrays.emplace_back(view.state[slot], view.rows * view.state_dim[slot]);
  }
  return arrays;
}

std::int64_t EmbeddingTables::bounds_violations() const { return impl_->violations; }

std::size_t EmbeddingTables::memory_bytes() const { return impl_->storage.bytes(); }

}  // namespace holdall
