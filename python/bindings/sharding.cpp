// The sharded operator, and the one on parameter servers.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "holdall/config/codec.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/sharding/parameter_server.h"
#include "holdall/sharding/servers/remote_operator.h"
#include "holdall/sharding/sharded_tables.h"
#include "python/bindings/rpc_values.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using PlacementFields = std::pair<std::string, std::vector<int>>;

// Unless `are_placed`, only the kinds count, and the planner chooses the ranks.
SharedOperator* make_sharded(const distributed::ProcessGroup& group, const OperatorLayout& layout,
                             const std::vector<PlacementFields>& given, bool are_placed,
                             std::optional<std::int64_t> memory_limit,
                             const std::optional<std::filesystem::path>& params,
                             std::optional<std::int64_t> batch_size) {
  PlanOptions wishes{.memory_limit = memory_limit, .batch_size = batch_size};
  std::vector<Placement> placements;
  for (const auto& [name, ranks] : given) {
    placements.push_back({config::Codec<ShardingKind>::decode(name), ranks});
    wishes.table_kinds.push_back(placements.back().kind);
  }
  if (params) wishes.traffic = detail::read_params(*params);
  const auto& [tables, optimizer, options] = layout;
  const Waiting waiting;
  return new SharedOperator(
      are_placed ? std::make_unique<ShardedEmbeddingTables>(group, tables, optimizer, options, placements)
                 : std::make_unique<ShardedEmbeddingTables>(group, tables, optimizer, options, wishes),
      true);
}

std::vector<PlacementFields> placements_of(const SharedOperator& sharded) {
  std::vector<PlacementFields> fields;
  for (const auto& [kind, ranks] : dynamic_cast<const ShardedEmbeddingTables&>(sharded.fixed()).placements())
    fields.emplace_back(name_of(kind), ranks);
  return fields;
}

std::vector<std::vector<std::int64_t>> shards_held_by(SharedOperator& sharded) {
  std::vector<std::vector<std::int64_t>> fields;
  sharded.write([&](EmbeddingOperator& tables) {
    for (const Shard& its : tables.shards())
      fields.push_back({static_cast<std::int64_t>(its.table), its.first_row, its.row_step, its.rows,
                        its.first_column, its.columns});
  });
  return fields;
}

void refuse_batch(const SharedOperator& sharded, const std::string& reason) {
  sharded.read([&](const EmbeddingOperator& tables) {
    dynamic_cast<const ShardedEmbeddingTables&>(tables).refuse_batch(reason);
  });
}

SharedOperator* make_remote(const rpc::Worker& worker, const OperatorLayout& layout,
                            const std::vector<std::string>& servers, const std::vector<std::string>& trainers,
                            const std::string& name, const std::string& mode, std::optional<int> staleness,
                            double timeout, double retry_after) {
  const RemoteOptions remote{servers,   trainers, name,       config::Codec<UpdateMode>::decode(mode),
                             staleness, timeout,  retry_after};
  const Waiting waiting;
  return new SharedOperator(std::make_unique<RemoteEmbeddingTables>(worker, remote, layout.tables,
                                                                    layout.optimizer, layout.options),
                            true);
}

template <class Body>
void with_remote(SharedOperator& shared, const Body& body) {
  shared.write([&](EmbeddingOperator& tables) { body(dynamic_cast<RemoteEmbeddingTables&>(tables)); });
}

void bind_remote(nb::module_& module) {
  nb::class_<ParameterServer>(module, "ParameterServer")
      .def(nb::init<const rpc::Worker&, const std::filesystem::path&>())
      .def(nb::init<const rpc::Worker&>())
      .def("memory_bytes", &ParameterServer::memory_bytes, nb::call_guard<WithoutGil>());
  module.def("make_remote", make_remote, "worker"_a, "layout"_a, "servers"_a, "trainers"_a, "name"_a,
             "mode"_a, "staleness"_a.none(), "timeout"_a, "retry_after"_a);
  module.def("remote_barrier",
             [](SharedOperator& shared) { with_remote(shared, [](auto& tables) { tables.barrier(); }); });
  module.def("remote_gather", [](SharedOperator& shared, nb::handle own) {
    rpc::Value value = to_data(own);
    rpc::List all;
    with_remote(shared, [&](auto& tables) {
      for (auto& [rank, its] : detail::RemoteOperator::of(tables).meet(std::move(value)))
        all.push_back(std::move(its));
    });
    return from_value(all);
  });
  module.def("remote_save", [](SharedOperator& shared, const std::string& name) {
    with_remote(shared, [&](auto& tables) { tables.save(name); });
  });
  module.def("remote_load", [](SharedOperator& shared, const std::string& name) {
    bool was_found = false;
    with_remote(shared, [&](auto& tables) { was_found = tables.load(name); });
    return was_found;
  });
  module.def("remote_close", [](SharedOperator& shared, const std::string& reason) {
    with_remote(shared, [&](auto& tables) { detail::RemoteOperator::of(tables).close(reason); });
  });
}

}  // namespace

void bind_sharding(nb::module_& module) {
  bind_remote(module);
  module.def("make_sharded", make_sharded, "group"_a, "layout"_a, "placements"_a, "are_placed"_a,
             "memory_limit"_a.none(), "params"_a.none(), "batch_size"_a.none());
  module.def("placements_of", placements_of, "operator"_a);
  module.def("refuse_batch", refuse_batch, "operator"_a, "reason"_a);
  module.def("shards_of", shards_held_by, "operator"_a);
}

}  // namespace holdall::python
