// Process groups. The package keeps each job until it is destroyed, so no group ends under the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>

#include "holdall/base/fail.h"
#include "holdall/config/fields.h"
#include "holdall/distributed/backends.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/init.h"
#include "holdall/distributed/p2p.h"
#include "python/bindings/arrays.h"
#include "python/bindings/data_types.h"
#include "python/bindings/gil.h"
#include "python/bindings/python_transport.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using distributed::ArrayView;
using distributed::ProcessGroup;
using distributed::Work;
using Views = std::vector<ArrayView>;
using Wait = nb::call_guard<Waiting>;

// Letting go of a nanobind array needs the GIL, so the view holds the array's owner instead.
void make_view(ArrayView* self, const nb::ndarray<nb::c_contig, nb::ro>& array, nb::handle owner,
               bool is_writable, std::optional<std::uintptr_t> stream) {
  ArrayView view;
  if (stream) view.stream = Stream::borrow({"cuda", array.device_id()}, *stream);
  if (!stream && array.device_type() != nb::device::cpu::value)
    throw nb::type_error("the array is not on the CPU");
  view.data = const_cast<void*>(array.data());
  view.dtype = data_type_of(array.dtype());
  view.shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  view.is_writable = is_writable;
  view.owner = hold(owner);
  new (self) ArrayView(std::move(view));
}

std::optional<std::chrono::nanoseconds> to_duration(std::optional<double> seconds) {
  if (!seconds) return {};
  return std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>(*seconds));
}

ProcessGroup connect_group(const nb::dict& values, const std::optional<nb::callable>& factory) {
  const auto options = config::Codec<distributed::GroupOptions>::decode(to_values(values));
  const distributed::BackendFactory own = factory ? torch_backend(*factory) : nullptr;
  const Waiting waiting;
  return own ? detail::init_process_group(options, own) : distributed::init_process_group(options);
}

// Runs the collective without the GIL, and returns what each rank sent.
template <class Collective>
std::vector<nb::bytes> received_bytes(const Collective& collective) {
  const auto parts = [&] {
    const Waiting waiting;
    return collective();
  }();
  std::vector<nb::bytes> result;
  result.reserve(parts.size());
  for (const auto& part : parts) result.emplace_back(part.data(), part.size());
  return result;
}

std::vector<nb::bytes> all_gather_bytes(const ProcessGroup& group, const std::string& signature,
                                        const nb::bytes& own) {
  const std::string_view view(own.c_str(), own.size());
  return received_bytes([&] { return detail::all_gather_texts(group, signature, view); });
}

std::vector<nb::bytes> all_to_all_bytes(const ProcessGroup& group, const std::string& signature,
                                        const std::vector<nb::bytes>& parts) {
  std::vector<std::string_view> views(group.size());
  for (std::size_t rank = 0; rank < views.size(); ++rank)
    views[rank] = {parts.at(rank).c_str(), parts.at(rank).size()};
  return received_bytes([&] { return detail::all_to_all(group, signature, views); });
}

void bind_collectives(nb::class_<ProcessGroup>& type) {
  using distributed::ReduceOp;
  using Sizes = std::vector<std::int64_t>;
  nb::enum_<ReduceOp> op(type, "ReduceOp");
  for (std::size_t value = 0; value < enum_names(ReduceOp{}).size(); ++value)
    op.value(std::string(enum_names(ReduceOp{})[value]).c_str(), static_cast<ReduceOp>(value));
  type.def("barrier", &ProcessGroup::barrier, Wait())
      .def("broadcast", &ProcessGroup::broadcast, Wait())
      .def("all_reduce", &ProcessGroup::all_reduce, Wait())
      .def("reduce", &ProcessGroup::reduce, Wait())
      .def(
          "monitored_barrier",
          [](const ProcessGroup& self, std::optional<double> seconds) {
            self.monitored_barrier(to_duration(seconds));
          },
          "seconds"_a.none(), Wait())
      .def(
          "gather",
          [](const ProcessGroup& self, const Views& outputs, const ArrayView& input, int destination) {
            return self.gather(outputs, input, destination);
          },
          Wait())
      .def(
          "scatter",
          [](const ProcessGroup& self, const ArrayView& output, const Views& inputs, int source) {
            return self.scatter(output, inputs, source);
          },
          Wait())
      .def(
          "all_reduce_coalesced",
          [](const ProcessGroup& self, const Views& arrays, ReduceOp its) {
            return self.all_reduce_coalesced(arrays, its);
          },
          Wait())
      .def(
          "all_gather_coalesced",
          [](const ProcessGroup& self, const std::vector<Views>& outputs, const Views& inputs) {
            return self.all_gather_coalesced(outputs, inputs);
          },
          Wait())
      .def("agree", &detail::agree, Wait())
      .def("all_gather_bytes", all_gather_bytes)
      .def("all_to_all_bytes", all_to_all_bytes)
      .def("all_gather_into_tensor", &ProcessGroup::all_gather_into_tensor, Wait())
      .def("reduce_scatter_tensor", &ProcessGroup::reduce_scatter_tensor, Wait())
      .def(
          "all_gather",
          [](const ProcessGroup& self, const Views& outputs, const ArrayView& input) {
            return self.all_gather(outputs, input);
          },
          Wait())
      .def(
          "reduce_scatter",
          [](const ProcessGroup& self, const ArrayView& output, const Views& inputs, ReduceOp its) {
            return self.reduce_scatter(output, inputs, its);
          },
          Wait())
      .def(
          "all_to_all",
          [](const ProcessGroup& self, const Views& outputs, const Views& inputs) {
            return self.all_to_all(outputs, inputs);
          },
          Wait())
      .def(
          "all_to_all_single",
          [](const ProcessGroup& self, const ArrayView& output, const ArrayView& input,
             const Sizes& output_sizes, const Sizes& input_sizes) {
            return self.all_to_all_single(output, input, output_sizes, input_sizes);
          },
          Wait());
}

}  // namespace

void bind_distributed(nb::module_& module) {
  nb::class_<ArrayView>(module, "ArrayView")
      .def("__init__", make_view, "array"_a.noconvert(), "owner"_a, "is_writable"_a, "stream"_a = nb::none());
  nb::class_<Work>(module, "Work")
      .def(
          "wait",
          [](const Work& self, std::optional<double> seconds) {
            const auto timeout = to_duration(seconds);
            timeout ? self.wait(*timeout) : self.wait();
          },
          "seconds"_a.none(), Wait())
      .def("is_completed", &Work::is_completed, Wait())
      .def("source_rank", &Work::source_rank);

  nb::class_<ProcessGroup> type(module, "ProcessGroup");
  type.def(nb::init<>())
      .def_static("connect", connect_group, "options"_a, "factory"_a.none())
      .def("rank", &ProcessGroup::rank)
      .def("name", &ProcessGroup::name)
      .def("backend", &ProcessGroup::backend)
      .def("ranks", &ProcessGroup::ranks)
      .def("global_rank", &ProcessGroup::global_rank)
      .def("group_rank", &ProcessGroup::group_rank)
      .def(
          "new_group",
          [](const ProcessGroup& self, std::vector<int> ranks, std::optional<double> seconds,
             const std::string& backend) {
            return self.new_group(std::move(ranks), to_duration(seconds), backend);
          },
          "ranks"_a, "seconds"_a.none(), "backend"_a, Wait())
      .def("isend", &ProcessGroup::isend, Wait())
      .def("irecv", &ProcessGroup::irecv, "array"_a, "source"_a.none(), "tag"_a, Wait())
      .def("send", &ProcessGroup::send, Wait())
      .def("recv", &ProcessGroup::recv, "array"_a, "source"_a.none(), "tag"_a, Wait())
      .def(
          "batch",
          [](const ProcessGroup& self, const std::vector<std::tuple<bool, ArrayView, int, int>>& messages) {
            using distributed::P2POp;
            std::vector<P2POp> ops;
            ops.reserve(messages.size());
            for (const auto& [is_send, array, peer, tag] : messages)
              ops.emplace_back(is_send ? P2POp::Kind::isend : P2POp::Kind::irecv, array, peer, self, tag);
            return distributed::batch_isend_irecv(ops);
          },
          Wait())
      .def("describe",
           [](const ProcessGroup& self, bool is_send, const ArrayView& array, int peer, int tag) {
             using distributed::P2POp;
             return P2POp(is_send ? P2POp::Kind::isend : P2POp::Kind::irecv, array, peer, self, tag)
                 .to_string();
           })
      .def(
          "refuse",
          [](const ProcessGroup& self, const std::string& reason) {
            detail::GroupState::of(self).refuse(reason);
          },
          Wait())
      .def("abort", &ProcessGroup::abort, Wait())
      .def("destroy", &ProcessGroup::destroy, Wait());
  bind_collectives(type);

  // Python has settled on its exit status before it runs the package's last code.
  module.def("fail_at_exit", [] {
    const auto end = [](int status, void*) {
      std::fflush(nullptr);
      if (status == 0) std::_Exit(1);
    };
    on_exit(end, nullptr);
  });
  module.def("launched_ranks", [] {
    try {
      return detail::launched_rank().value_or(ProcessRank{}).world_size.value_or(1);
    } catch (const ValueError&) {
      // A process that joins no job has no use for the launcher's variables.
      return 1;
    }
  });
  module.def("backend_names", &distributed::backend_names);
  module.def("is_backend_available", &distributed::is_backend_available, "name"_a);
  module.def("register_backend", [](const std::string& name, const nb::callable& factory) {
    distributed::register_backend(name, python_backend(factory));
  });
}

}  // namespace holdall::python
