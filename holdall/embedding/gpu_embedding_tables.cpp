#include "holdall/embedding/gpu_embedding_tables.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/device/gpu/gpus.h"
#include "holdall/device/select.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/gpu/gpu_operator.h"

namespace holdall {

using detail::GpuOperator;
using detail::GpuQueue;
using detail::Side;
using detail::TableView;

GpuEmbeddingTables::GpuEmbeddingTables(std::unique_ptr<GpuOperator> on_gpu)
    : EmbeddingOperator(std::move(on_gpu)) {}

GpuEmbeddingTables::GpuEmbeddingTables(const Device& device, std::vector<Table> tables,
                                       const Optimizer& optimizer, EmbeddingOptions options)
    : GpuEmbeddingTables(without_memory(device, std::move(tables), optimizer, std::move(options))) {
  on_gpu().allocate();
}

GpuEmbeddingTables GpuEmbeddingTables::without_memory(const Device& device, std::vector<Table> tables,
                                                      const Optimizer& optimizer, EmbeddingOptions options) {
  return GpuEmbeddingTables(
      std::make_unique<GpuOperator>(device, std::move(tables), optimizer, std::move(options)));
}

GpuOperator& GpuEmbeddingTables::on_gpu() const { return static_cast<GpuOperator&>(core()); }

void GpuEmbeddingTables::borrow(std::span<const TableMemory> memory) { on_gpu().borrow(memory); }

void GpuEmbeddingTables::forward_on_device(const Batch& batch, std::span<float> output) {
  forward_on_device(batch, output, last_lookup());
}

void GpuEmbeddingTables::forward_on_device(const Batch& batch, std::span<float> output,
                                           Lookup& lookup) const {
  detail::LookupState& state = state_of(lookup);
  core().run_forward(batch, state, is_observed(lookup),
                     [&] { on_gpu().look_up(batch, output, Side::device, state); });
}

void GpuEmbeddingTables::prepare_on_device(const Batch& batch, Lookup& lookup) const {
  detail::LookupState& state = state_of(lookup);
  core().run_prepare(state, is_observed(lookup),
                     [&] { on_gpu().look_up(batch, std::nullopt, Side::device, state); });
}

void GpuEmbeddingTables::synchronize() const { core().finish_passes(); }

void GpuEmbeddingTables::add_dense_gradient(const Lookup& lookup, std::span<const float> gradient,
                                            std::span<const std::span<float>> sums) {
  core().check_dense_gradients(sums);
  const auto timing = core().observers.begin();
  const detail::LookupState& state = open_state(lookup, gradient);
  on_gpu().add_dense_gradient(state, gradient, sums);
  core().end_update(timing, state.open_step);
}

std::vector<std::int64_t> GpuEmbeddingTables::count_distinct_rows(const Lookup& lookup) {
  return on_gpu().count_distinct_rows(open_state(lookup));
}

void GpuEmbeddingTables::write_sparse_gradient(const Lookup& lookup, std::span<const float> gradient,
                                               std::span<const std::span<std::int64_t>> rows,
                                               std::span<const std::span<float>> values) {
  const auto timing = core().observers.begin();
  const detail::LookupState& state = open_state(lookup, gradient);
  on_gpu().write_sparse_gradient(state, gradient, rows, values);
  core().end_update(timing, state.open_step);
}

void GpuEmbeddingTables::copy_bounds_violations(const Lookup& lookup, std::span<std::int64_t> count) const {
  on_gpu().copy_violations(open_state(lookup), count);
}

void GpuEmbeddingTables::read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const {
  const std::size_t first = core().check_rows(table, first_row, values.size());
  on_gpu().with_tables([&](GpuQueue& queue, std::span<const TableView> views) {
    const std::size_t width = bytes_per_value(views[table].precision);
    std::vector<std::byte> stored(values.size() * width);
    detail::copy_now(queue, stored.data(), views[table].weights + first * width, stored.size());
    TableView{.weights = stored.data(), .precision = views[table].precision}.read(0, values);
  });
}

void GpuEmbeddingTables::write_rows(std::size_t table, std::int64_t first_row,
                                    std::span<const float> values) {
  const std::size_t first = core().check_rows(table, first_row, values.size());
  on_gpu().with_tables([&](GpuQueue& queue, std::span<const TableView> views) {
    const std::size_t width = bytes_per_value(views[table].precision);
    std::vector<std::byte> stored(values.size() * width);
    TableView{.weights = stored.data(), .precision = views[table].precision}.write(0, values);
    detail::copy_now(queue, views[table].weights + first * width, stored.data(), stored.size());
  });
}

TableMemory GpuEmbeddingTables::device_memory(std::size_t table) {
  TableMemory memory;
  on_gpu().with_tables([&](GpuQueue&, std::span<const TableView> views) {
    memory = detail::memory_of(views[core().checked(table)]);
  });
  return memory;
}

void GpuEmbeddingTables::refuse_minus_one() { on_gpu().refuses_minus_one = true; }

const Device& GpuEmbeddingTables::device() const { return on_gpu().device; }

Device device_for_tables(std::string_view request) {
  if (request == "cpu") return {};
  if (request.empty()) detail::fail("the device is empty; it may be cpu, cuda, opencl, xpu or auto");
  Device device = request == "auto" ? choose_device() : require_device(request);
  if (device.type == "cpu") return device;
  if (!detail::is_gpu_kind(device.type)) {
    if (request != "auto") detail::fail("tables can lie on cpu, cuda, opencl or xpu, not on {}", device.type);
    return {};
  }
  try {
    detail::gpu_for_kernels(device);
  } catch (const ValueError& error) {
    if (request != "auto") throw;
    detail::warn_once(fmt::format("{}. So they are on the CPU", error.what()));
    return {};
  }
  return device;
}

EmbeddingOperator make_tables_on(const Device& device, std::vector<Table> tables, const Optimizer& optimizer,
                                 EmbeddingOptions options) {
  if (device.type == "cpu") return EmbeddingTables(std::move(tables), optimizer, std::move(options));
  return GpuEmbeddingTables(device, std::move(tables), optimizer, std::move(options));
}

void copy_tables(EmbeddingOperator& from, EmbeddingOperator& to) {
  if (&from == &to) return;
  const auto shape = [](const Table& table) { return std::tuple(table.rows, table.dim, table.precision); };
  const auto place = [](const HeldShard& shard) -> const Shard& { return shard; };
  if (!std::ranges::equal(from.tables(), to.tables(), {}, shape, shape) ||
      from.optimizer().kind != to.optimizer().kind)
    detail::fail(
        "tables are copied between operators with the same rows, dims, precisions and kind of optimizer");
  const std::vector<HeldShard> sources = from.shards();
  const std::vector<HeldShard> targets = to.shards();
  if (sources.empty() || !std::ranges::equal(sources, targets, {}, place, place))
    detail::fail("tables are copied between operators that hold the same parts of them in this process");
  for (std::size_t index = 0; index < sources.size(); ++index) {
    const TableMemory& source = sources[index].memory;
    std::ranges::copy(source.weights, targets[index].memory.weights.begin());
    for (std::size_t slot = 0; slot < source.state.size(); ++slot)
      std::ranges::copy(source.state[slot], targets[index].memory.state[slot].begin());
  }
  to.set_step(from.step());
}

}  // namespace holdall
