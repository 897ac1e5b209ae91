// The embedding operator.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "holdall/config/fields.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/embedding/observer.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/sharding/remote_tables.h"
#include "holdall/sharding/sharded_tables.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using Floats = Dense<const float>;
using TableFields = std::tuple<std::string, std::int64_t, std::int64_t, std::string, float>;
using Flags = std::vector<std::uint8_t>;

Optimizer to_optimizer(const nb::dict& fields) { return config::Codec<Optimizer>::decode(to_values(fields)); }

void construct_layout(OperatorLayout* self, const std::vector<TableFields>& table_fields,
                      const nb::dict& optimizer_fields, const std::string& pooling,
                      const std::vector<int>& feature_tables, const std::string& bounds_check,
                      bool stochastic_rounding, std::uint64_t seed) {
  std::vector<Table> tables;
  tables.reserve(table_fields.size());
  for (const auto& [name, rows, dim, precision, init_bound] : table_fields) {
    tables.push_back({name, rows, dim, choice<Precision>("precision", precision), init_bound});
  }
  const Optimizer optimizer = to_optimizer(optimizer_fields);
  const EmbeddingOptions options{choice<Pooling>("pooling", pooling), feature_tables,
                                 choice<BoundsCheck>("bounds_check", bounds_check), stochastic_rounding,
                                 seed};
  new (self) OperatorLayout{std::move(tables), optimizer, options};
}

void construct(SharedOperator* self, const OperatorLayout& layout, bool owns_memory,
               const std::string& place) {
  const auto& [tables, optimizer, options] = layout;
  const WithoutGil released;
  if (const Device device = device_for_tables(place); device.type != "cpu") {
    new (self) SharedOperator(std::make_unique<GpuEmbeddingTables>(
        owns_memory ? GpuEmbeddingTables(device, tables, optimizer, options)
                    : GpuEmbeddingTables::without_memory(device, tables, optimizer, options)));
    return;
  }
  new (self) SharedOperator(std::make_unique<EmbeddingTables>(
      owns_memory ? EmbeddingTables(tables, optimizer, options)
                  : EmbeddingTables::without_memory(tables, optimizer, options)));
}

// For what only an operator in one process can do.
EmbeddingTables& local(EmbeddingOperator& tables) { return dynamic_cast<EmbeddingTables&>(tables); }
const EmbeddingTables& local(const EmbeddingOperator& tables) {
  return dynamic_cast<const EmbeddingTables&>(tables);
}

// Calls `body` for an operator of any kind, all of which have `read_rows` and `write_rows`.
template <class Operator, class Body>
void with_rows(Operator& tables, const Body& body) {
  const auto try_as = [&]<class Kind>() {
    auto* const its = dynamic_cast<std::conditional_t<std::is_const_v<Operator>, const Kind, Kind>*>(&tables);
    if (its != nullptr) body(*its);
    return its != nullptr;
  };
  if (!try_as.template operator()<ShardedEmbeddingTables>() &&
      !try_as.template operator()<RemoteEmbeddingTables>() &&
      !try_as.template operator()<GpuEmbeddingTables>())
    body(local(tables));
}

void borrow(SharedOperator& self, const std::vector<std::vector<Writable>>& tables) {
  std::vector<Writable> arrays;
  const std::vector<TableMemory> memory = memory_of_arrays(tables, arrays);
  self.write([&](EmbeddingOperator& operation) {
    local(operation).borrow(memory);
    self.borrowed.swap(arrays);
  });
}

Result<float> forward(SharedOperator& self, SharedLookup& lookup, const Readable& indices,
                      const Readable& offsets, const Floats& weights, const Readable& batch_sizes,
                      int threads) {
  const Batch batch{to_indices(indices), to_indices(offsets), span_of(weights), to_indices(batch_sizes)};
  const EmbeddingOperator& fixed = self.fixed();
  std::size_t size = 0;
  try {
    size = fixed.output_size(batch);
  } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch)
    // `forward` refuses it too, and tells the other ranks.
  }
  const std::size_t width =
      fixed.options().pooling == Pooling::none ? fixed.tables()[0].dim : fixed.output_dim();
  const Result<float> output = batch.batch_sizes.size() != 0
                                   ? self.outputs.take(std::array{size})
                                   : self.outputs.take(std::array{size / width, width});
  self.read(
      [&](const EmbeddingOperator& tables) {
        const std::scoped_lock lock(lookup.mutex);
        tables.forward(batch, span_of(output), lookup.lookup);
        lookup.violations = lookup.lookup.bounds_violations();
      },
      threads);
  return output;
}

template <bool kPrefetches>
void prepare(SharedOperator& self, SharedLookup& lookup, const Readable& indices, const Readable& offsets,
             const Floats& weights, const Readable& batch_sizes, int threads) {
  const Batch batch{to_indices(indices), to_indices(offsets), span_of(weights), to_indices(batch_sizes)};
  self.read(
      [&](const EmbeddingOperator& tables) {
        const std::scoped_lock lock(lookup.mutex);
        kPrefetches ? tables.prefetch(batch, lookup.lookup) : local(tables).prepare(batch, lookup.lookup);
      },
      threads);
}

// Binds a method of the operator that takes a lookup, a gradient and a WeightGradient.
template <class Method>
void def_backward(nb::class_<SharedOperator>& type, const char* name, Method method) {
  const auto call = [method](SharedOperator& self, SharedLookup& lookup, const Floats& gradient,
                             const Dense<float>& weight_gradient, const Flags& features, int threads) {
    self.write(
        [&](EmbeddingOperator& tables) {
          const std::scoped_lock lock(lookup.mutex);
          (tables.*method)(lookup.lookup, span_of(gradient), {span_of(weight_gradient), features});
        },
        threads);
  };
  type.def(name, call, "lookup"_a, "gradient"_a.noconvert(), "weight_gradient"_a.noconvert().none(),
           "features"_a, "threads"_a);
}

void add_dense_gradient(SharedOperator& self, SharedLookup& lookup, const Floats& gradient,
                        const std::vector<Dense<float>>& sums, int threads) {
  std::vector<std::span<float>> spans;
  spans.reserve(sums.size());
  for (const auto& sum : sums) spans.push_back(span_of(sum));
  self.write(
      [&](EmbeddingOperator& tables) {
        const std::scoped_lock lock(lookup.mutex);
        local(tables).add_dense_gradient(lookup.lookup, span_of(gradient), spans);
      },
      threads);
}

template <bool kIsOwnShare>
auto sparse_gradient(SharedOperator& self, SharedLookup& lookup, const Floats& gradient, int threads) {
  std::vector<SparseGradient> gradients;
  self.write(
      [&](EmbeddingOperator& tables) {
        const std::scoped_lock lock(lookup.mutex);
        gradients = kIsOwnShare ? tables.own_gradient(lookup.lookup, span_of(gradient))
                                : local(tables).sparse_gradient(lookup.lookup, span_of(gradient));
      },
      threads);
  std::vector<std::pair<Result<std::int64_t>, Result<float>>> arrays;
  arrays.reserve(gradients.size());
  for (auto& [rows, values] : gradients)
    arrays.emplace_back(adopt(std::move(rows)), adopt(std::move(values)));
  return arrays;
}

// Of this process's part of a table, if any: the weights as bytes, then the state. The views keep the
// operator alive.
std::vector<Result<std::uint8_t>> memory_of(SharedOperator& self, std::size_t table) {
  std::vector<std::span<std::byte>> spans;
  self.write([&](EmbeddingOperator& tables) {
    // Listing the shards takes time for each table.
    if (auto* const whole = dynamic_cast<EmbeddingTables*>(&tables)) {
      spans.push_back(whole->weights(table));
      for (const auto state : whole->optimizer_state(table)) spans.push_back(std::as_writable_bytes(state));
      return;
    }
    for (const HeldShard& shard : tables.shards()) {
      if (shard.table != table) continue;
      spans.push_back(shard.memory.weights);
      for (const auto state : shard.memory.state) spans.push_back(std::as_writable_bytes(state));
    }
  });
  std::vector<Result<std::uint8_t>> arrays;
  arrays.reserve(spans.size());
  for (const auto bytes : spans) {
    arrays.push_back({reinterpret_cast<std::uint8_t*>(bytes.data()), {bytes.size()}, nb::find(self)});
  }
  return arrays;
}

// These turn a method of the operator into one that takes the lock.
template <class Number>
auto locked(Number (EmbeddingOperator::*method)() const) {
  return [method](const SharedOperator& self) {
    Number number = 0;
    self.read([&](const EmbeddingOperator& tables) { number = (tables.*method)(); });
    return number;
  };
}

template <class... Arguments>
auto locked(void (EmbeddingOperator::*method)(Arguments...)) {
  return [method](SharedOperator& self, Arguments... arguments) {
    self.write([&](EmbeddingOperator& tables) { (tables.*method)(arguments...); });
  };
}

void bind_passes(nb::class_<SharedOperator>& type) {
  const auto def_pass = [&](const char* name, auto function) {
    type.def(name, function, "lookup"_a, "indices"_a.noconvert(), "offsets"_a.noconvert(),
             "weights"_a.noconvert().none(), "batch_sizes"_a.noconvert().none(), "threads"_a);
  };
  def_pass("forward", forward);
  def_pass("prepare", prepare<false>);
  def_pass("prefetch", prepare<true>);
  def_backward(type, "backward", static_cast<Consuming>(&EmbeddingOperator::backward));
  def_backward(type, "accumulate", static_cast<Consuming>(&EmbeddingOperator::accumulate));
  def_backward(type, "weight_gradient", &EmbeddingOperator::weight_gradient);
  type.def("add_dense_gradient", add_dense_gradient, "lookup"_a, "gradient"_a.noconvert(),
           "sums"_a.noconvert(), "threads"_a)
      .def("sparse_gradient", sparse_gradient<false>, "lookup"_a, "gradient"_a.noconvert(), "threads"_a)
      .def("own_gradient", sparse_gradient<true>, "lookup"_a, "gradient"_a.noconvert(), "threads"_a)
      .def(
          "apply_accumulated",
          [](SharedOperator& self, int threads) {
            self.write([](EmbeddingOperator& tables) { tables.apply_accumulated(); }, threads);
          },
          "threads"_a)
      .def("discard_accumulated", locked(&EmbeddingOperator::discard_accumulated))
      .def("accumulated", locked(&EmbeddingOperator::accumulated));
}

void bind_contents(nb::class_<SharedOperator>& type) {
  type.def("borrow", borrow, "tables"_a.noconvert())
      .def("memory", memory_of, "table"_a)
      .def(
          "read_rows",
          [](const SharedOperator& self, std::size_t table, std::int64_t first_row,
             const Dense<float>& values) {
            self.read([&](const EmbeddingOperator& tables) {
              with_rows(tables, [&](auto& its) { its.read_rows(table, first_row, span_of(values)); });
            });
          },
          "table"_a, "first_row"_a, "values"_a.noconvert())
      .def(
          "write_rows",
          [](SharedOperator& self, std::size_t table, std::int64_t first_row, const Floats& values) {
            self.write([&](EmbeddingOperator& tables) {
              with_rows(tables, [&](auto& its) { its.write_rows(table, first_row, span_of(values)); });
            });
          },
          "table"_a, "first_row"_a, "values"_a.noconvert())
      .def(
          "set_optimizer",
          [](SharedOperator& self, const nb::dict& fields) {
            const Optimizer optimizer = to_optimizer(fields);
            self.write([&](EmbeddingOperator& tables) { tables.set_optimizer(optimizer); });
          },
          "fields"_a)
      .def("set_learning_rate", locked(&EmbeddingOperator::set_learning_rate), "learning_rate"_a)
      .def("set_frozen", locked(&EmbeddingOperator::set_frozen), "table"_a, "frozen"_a)
      .def("step", locked(&EmbeddingOperator::step))
      .def("set_step", locked(&EmbeddingOperator::set_step), "step"_a)
      .def("set_seed", locked(&EmbeddingOperator::set_seed), "seed"_a)
      .def("bounds_violations", locked(&EmbeddingOperator::bounds_violations))
      .def("memory_bytes", locked(&EmbeddingOperator::memory_bytes));
}

void bind_observing(nb::class_<SharedOperator>& type) {
  type.def(
          "add_observer",
          [](SharedOperator& self, const SharedObserver& monitor, const std::string& name) {
            self.write([&](EmbeddingOperator& tables) { tables.add_observer(monitor.observer, name); });
          },
          "monitor"_a, "name"_a)
      .def(
          "remove_observer",
          [](SharedOperator& self, const SharedObserver& monitor) {
            self.write([&](EmbeddingOperator& tables) { tables.remove_observer(*monitor.observer); });
          },
          "monitor"_a)
      .def("observed_steps", locked(&EmbeddingOperator::observed_steps))
      .def("set_observed_steps", locked(&EmbeddingOperator::set_observed_steps), "steps"_a);
}

}  // namespace

// Observers that are still there take their locks and report as the tables go.
SharedOperator::~SharedOperator() {
  const nb::error_scope pending;
  try {
    run_released([&] { tables_.reset(); });
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a monitor");
  }
}

void bind_embedding(nb::module_& module) {
  module.def("check_optimizer", [](const nb::dict& fields) { validate(to_optimizer(fields)); }, "fields"_a);
  module.def(
      "state_dims",
      [](const std::string& kind, std::size_t dim) {
        const auto dims = detail::state_dims(choice<OptimizerKind>("kind", kind), dim);
        return std::vector(dims.begin(), std::ranges::find(dims, 0));
      },
      "kind"_a, "dim"_a);

  module.def(
      "device_for_tables", [](const std::string& request) { return to_string(device_for_tables(request)); },
      "request"_a);

  nb::class_<SharedLookup>(module, "Lookup")
      .def(nb::init<>())
      .def("set_observed", [](SharedLookup& self, bool observed) { self.lookup.set_observed(observed); })
      .def("bounds_violations", [](const SharedLookup& self) { return self.violations.load(); });

  nb::class_<OperatorLayout>(module, "OperatorLayout")
      .def("__init__", construct_layout, "tables"_a, "optimizer"_a, "pooling"_a, "feature_tables"_a,
           "bounds_check"_a, "stochastic_rounding"_a, "seed"_a);
  nb::class_<SharedOperator> type(module, "Operator");
  type.def("__init__", construct, "layout"_a, "owns_memory"_a, "device"_a = "cpu");
  bind_passes(type);
  bind_contents(type);
  bind_observing(type);
}

}  // namespace holdall::python
