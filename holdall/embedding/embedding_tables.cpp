#include "holdall/embedding/embedding_tables.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/embedding/cpu/backward.h"
#include "holdall/embedding/cpu/forward.h"
#include "holdall/embedding/lookup_state.h"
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

struct EmbeddingTables::Impl {
  Impl(std::vector<Table> its_tables, const Optimizer& its_optimizer, EmbeddingOptions its_options)
      : tables(std::move(its_tables)),
        optimizer(validated(its_optimizer)),
        options(complete(std::move(its_options), tables)),
        storage(tables, optimizer.kind, options.seed) {}

  const detail::TableView& view(std::size_t table) const {
    if (table >= tables.size()) fail<IndexError>("there is no table {}: there are {}", table, tables.size());
    return storage.views()[table];
  }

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

  // Runs after a pass that met bad ids or gave up on bad offsets.
  void handle_violations(Batch batch, std::span<float> output, detail::LookupState& lookup,
                         detail::ForwardResult result) const {
    if (options.bounds_check == BoundsCheck::error) {
      throw IndexError(detail::first_violation(batch, tables, lookup.ranges));
    }
    if (options.bounds_check == BoundsCheck::warn && !warned.exchange(true)) {
      log(LogLevel::warning, detail::first_violation(batch, tables, lookup.ranges) +
                                 ". This and later cases are repaired and counted");
    }
    if (result.bad_offsets || batch.offsets[0] != 0) {
      std::vector<std::int64_t> offsets;
      violations += detail::repair_offsets(batch, options.pooling, offsets);
      batch.offsets = offsets;
      result = detail::cpu_forward(storage.views(), options.pooling, batch, output, lookup);
    }
    violations += result.bad_ids;
  }

  const std::uint64_t id = ++last_operator_id;
  std::vector<Table> tables;
  Optimizer optimizer;
  EmbeddingOptions options;
  detail::TableStorage storage;
  std::int64_t step = 0;
  Lookup last_lookup;
  detail::CpuBackward backward;
  mutable std::atomic<std::int64_t> violations{0};
  mutable std::atomic<bool> warned{false};
};

EmbeddingTables::EmbeddingTables(std::vector<Table> tables, const Optimizer& optimizer,
                                 EmbeddingOptions options)
    : impl_(std::make_unique<Impl>(std::move(tables), optimizer, std::move(options))) {}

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
  const Impl& self = *impl_;
  if (!lookup.state_) lookup.state_ = std::make_unique<detail::LookupState>();
  detail::LookupState& state = *lookup.state_;
  state.owner = 0;
  state.output_size = detail::lay_out(batch, self.tables, self.options, state.ranges);
  if (output.size() != state.output_size) {
    fail("the output holds {} floats, but this batch needs {}", output.size(), state.output_size);
  }
  const auto result = detail::cpu_forward(self.storage.views(), self.options.pooling, batch, output, state);
  if (result.bad_offsets || result.bad_ids != 0 || batch.offsets[0] != 0) {
    self.handle_violations(batch, output, state, result);
  }
  state.optimizer = self.optimizer;
  state.owner = self.id;
}

void EmbeddingTables::backward(std::span<const float> gradient, const WeightGradient& weight_gradient) {
  backward(impl_->last_lookup, gradient, weight_gradient);
}

void EmbeddingTables::backward(Lookup& lookup, std::span<const float> gradient,
                               const WeightGradient& weight_gradient) {
  Impl& self = *impl_;
  if (!lookup.state_ || lookup.state_->owner != self.id) {
    fail("backward needs a successful forward pass of this operator, and each allows one backward pass");
  }
  detail::LookupState& state = *lookup.state_;
  if (gradient.size() != state.output_size) {
    fail("the gradient holds {} floats, but the output held {}", gradient.size(), state.output_size);
  }
  const auto& [values, features] = weight_gradient;
  if (!values.empty() && values.size() != state.weights.size()) {
    fail("the weights' gradient holds {} floats, but the batch had {} weights", values.size(),
         state.weights.size());
  }
  if (!features.empty() && features.size() != self.options.feature_tables.size()) {
    fail("the weights' gradient has {} flags for {} features", features.size(),
         self.options.feature_tables.size());
  }
  state.owner = 0;
  ++self.step;
  self.backward.run({.tables = self.storage.views(),
                     .options = self.options,
                     .lookup = state,
                     .step = self.step,
                     .gradient = gradient,
                     .weight_gradient = values,
                     .weight_gradient_features = features});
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
