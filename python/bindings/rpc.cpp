// RPC. The package keeps the worker until it has shut down, so none ends under the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include "holdall/rpc/future_state.h"
#include "python/bindings/rpc_agents.h"
#include "python/bindings/rpc_values.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using rpc::Future;
using rpc::RRef;
using rpc::Worker;
using NameOrRank = std::variant<std::string, int>;

rpc::Callee callee_of(const NameOrRank& to) {
  return std::visit([](const auto& its) { return rpc::Callee(its); }, to);
}

std::pair<std::string, int> name_and_rank(const rpc::WorkerInfo& info) { return {info.name, info.id}; }

template <class Result>
Result call_with(Result (Worker::*method)(const rpc::Callee&, const std::string&, rpc::List, rpc::Dict,
                                          double) const,
                 const Worker& worker, const NameOrRank& to, const std::string& function, nb::handle args,
                 nb::handle kwargs, double timeout) {
  rpc::List list;
  rpc::Dict dict;
  to_arguments(args, kwargs, list, dict);
  const Waiting waiting;
  return (worker.*method)(callee_of(to), function, std::move(list), std::move(dict), timeout);
}

// Data would be converted anew for each `local_value`, and changes to it lost.
rpc::Value as_one_object(const Future& done) {
  const rpc::Value& value = done.value();
  rpc::Value kept;
  run_python([&] { kept = to_kept(from_value(value)); });
  return kept;
}

// `run(args, kwargs)` returns the result, or a future of this module.
void expose_python(const std::string& name, const nb::callable& run) {
  rpc::Functions::global().expose(name, [run = hold(run)](const rpc::Call& call) {
    std::optional<Future> outcome;
    run_python([&] {
      nb::list args;
      nb::dict kwargs;
      for (const rpc::Value& value : call.args) args.append(from_value(value));
      for (const auto& [key, value] : call.kwargs) kwargs[from_value(key)] = from_value(value);
      const nb::object result = nb::handle(run.get())(args, kwargs);
      if (nb::isinstance<Future>(result)) {
        outcome = call.keeps_result ? nb::cast<Future>(result).then(as_one_object) : nb::cast<Future>(result);
      } else {
        outcome = Future::completed(call.keeps_result ? to_kept(result) : to_data(result));
      }
    });
    return outcome.value_or(Future());
  });
}

void bind_future(nb::module_& module) {
  nb::class_<Future>(module, "RpcFuture")
      .def(nb::init<>())
      .def("done", &Future::done)
      .def("mark_read", [](const Future& self) { detail::FutureState::of(self).was_read = true; })
      .def("wait_for", &Future::wait_for, nb::call_guard<Waiting>())
      .def("value", [](const Future& self) { return from_value(self.value()); })
      .def("add_done_callback",
           [](const Future& self, const nb::callable& callback) {
             self.add_done_callback([callback = hold_eagerly(callback)](const Future&) {
               run_python([&] { nb::handle(callback.get())(); });
             });
           })
      .def("then",
           [](const Future& self, const nb::callable& callback) {
             return self.then([callback = hold_eagerly(callback)](const Future&) {
               rpc::Value result;
               run_python([&] { result = to_kept(nb::handle(callback.get())()); });
               return result;
             });
           })
      .def(
          "set_result",
          [](const Future& self, nb::handle result) {
            rpc::Value value = to_kept(result);
            const WithoutGil released;
            self.set_result(std::move(value));
          },
          "result"_a.none())
      .def("set_exception", [](const Future& self, nb::handle exception) {
        const std::exception_ptr error = to_fault(exception);
        const WithoutGil released;
        self.set_exception(error);
      });
}

void bind_agent_options(nb::module_& module) {
  using Options = rpc::AgentOptions;
  nb::class_<rpc::Limits>(module, "RpcLimits")
      .def_rw("max_message_bytes", &rpc::Limits::message_bytes)
      .def_rw("max_nesting", &rpc::Limits::nesting)
      .def_rw("max_items", &rpc::Limits::items);
  nb::class_<rpc::Security>(module, "RpcSecurity")
      .def_rw("token", &rpc::Security::token)
      .def_rw("token_file", &rpc::Security::token_file)
      .def_rw("tls_certificate", &rpc::Security::tls_certificate)
      .def_rw("tls_key", &rpc::Security::tls_key)
      .def_rw("tls_authority", &rpc::Security::tls_authority)
      .def_rw("tls_name", &rpc::Security::tls_name);
  nb::class_<Options>(module, "RpcOptions")
      .def(nb::init<>())
      .def("check", &detail::check_agent_options)
      .def_rw("rpc_timeout", &Options::rpc_timeout)
      .def_rw("init_method", &Options::init_method)
      .def_rw("num_worker_threads", &Options::num_worker_threads)
      .def_rw("join_timeout", &Options::join_timeout)
      .def_rw("peer_timeout", &Options::peer_timeout)
      .def_rw("address", &Options::address)
      .def_rw("limits", &Options::limits)
      .def_rw("security", &Options::security)
      .def_rw("group", &Options::group);
}

Worker join_job(const std::string& name, const std::string& backend, const nb::callable& connect, int rank,
                std::optional<int> world_size, const rpc::AgentOptions& options) {
  std::optional<Waiting> waiting(std::in_place);
  Worker worker =
      detail::WorkerState::join(name, backend, python_agent_factory(connect), rank, world_size, options, {});
  waiting.reset();
  set_conversion_limits(detail::WorkerState::of(worker).limits());
  return worker;
}

}  // namespace

void bind_rpc(nb::module_& module) {
  nb::register_exception_translator(translate_fault);
  bind_future(module);
  bind_agent_options(module);
  bind_rpc_agents(module);
  module.attr("RPC_CALL_METHOD") = std::string(detail::kCallMethod);
  module.def("rpc_expose", expose_python);
  module.def("encode_data", encode_data, "object"_a.none());
  module.def("decode_data", decode_data);
  module.def("rpc_time_left", &rpc::time_left);

  nb::class_<RRef>(module, "RpcRRef")
      .def("to_here_async", &RRef::to_here_async, nb::call_guard<WithoutGil>())
      .def("local_value",
           [](const RRef& self) {
             return from_value([&] {
               const Waiting waiting;
               return self.local_value();
             }());
           })
      .def("owner", [](const RRef& self) { return name_and_rank(self.owner()); })
      .def("is_owner", &RRef::is_owner)
      .def("confirmed_by_owner", &RRef::confirmed_by_owner)
      .def("__repr__", &RRef::to_string);

  nb::class_<Worker> type(module, "RpcWorker");
  const auto bind_call = [&](const char* name, auto method, auto finish) {
    type.def(
        name,
        [=](const Worker& self, const NameOrRank& to, const std::string& function, nb::handle args,
            nb::handle kwargs,
            double timeout) { return finish(call_with(method, self, to, function, args, kwargs, timeout)); },
        "to"_a, "function"_a, "args"_a, "kwargs"_a.none(), "timeout"_a);
  };
  bind_call("rpc_sync", &Worker::rpc_sync, from_value);
  bind_call("rpc_async", &Worker::rpc_async, [](Future future) { return future; });
  bind_call("remote", &Worker::remote, [](RRef reference) { return reference; });
  type.def_static("join", join_job, "name"_a, "backend"_a, "connect"_a, "rank"_a, "world_size"_a.none(),
                  "options"_a)
      .def(
          "start", [](const Worker& self) { detail::WorkerState::of(self).start(); },
          nb::call_guard<WithoutGil>())
      .def("rpc_timeout", [](const Worker& self) { return detail::WorkerState::of(self).rpc_timeout(); })
      .def("is_running", [](const Worker& self) { return detail::WorkerState::of(self).is_running(); })
      .def(
          "make_rref", [](const Worker& self, nb::handle value) { return self.make_rref(to_kept(value)); },
          "value"_a.none())
      .def(
          "info",
          [](const Worker& self, const std::optional<NameOrRank>& worker) {
            return name_and_rank(worker ? self.get_worker_info(callee_of(*worker)) : self.get_worker_info());
          },
          "worker"_a.none())
      .def("size", [](const Worker& self) { return self.workers().size(); })
      .def("shutdown", &Worker::shutdown, nb::call_guard<Waiting>());
}

}  // namespace holdall::python
