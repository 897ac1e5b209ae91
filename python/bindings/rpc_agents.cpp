#include "python/bindings/rpc_agents.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/bindings/rpc_values.h"

namespace holdall::python {
namespace {

using namespace nb::literals;

struct StoreHandle {
  rpc::Store& get() const {
    if (store == nullptr) throw Error("the store lasts only while init_backend runs");
    return *store;
  }
  rpc::Store* store;
};

struct InboxHandle {
  std::shared_ptr<rpc::Inbox> inbox;
};

struct AgentHandle {
  rpc::Agent& get() const {
    if (!agent) throw Error("the agent belongs to a worker now");
    return *agent;
  }
  ~AgentHandle() {
    const WithoutGil released;
    agent.reset();
  }
  std::unique_ptr<rpc::Agent> agent;
  int rank = 0;
  int size = 0;
  bool has_started = false;
};

rpc::Message message_of(nb::handle data) {
  const nb::bytes bytes(data);
  rpc::Message message = detail::allocate_message(bytes.size());
  std::memcpy(message.bytes.data(), bytes.data(), bytes.size());
  return message;
}

class PythonAgent final : public rpc::Agent {
 public:
  explicit PythonAgent(nb::handle agent) : agent_(hold(agent)) {}

  void start(std::shared_ptr<rpc::Inbox> inbox) override {
    run_python([&] { nb::handle(agent_.get()).attr("start")(InboxHandle{std::move(inbox)}); });
  }
  void send(int peer, rpc::Message message) override {
    if (!is_closed_)
      run_python([&] {
        nb::handle(agent_.get()).attr("send")(peer, nb::bytes(message.bytes.data(), message.bytes.size()));
      });
  }
  void close() override {
    is_closed_ = true;
    run_python([&] { nb::handle(agent_.get()).attr("close")(); });
  }

 private:
  HeldObject agent_;
  std::atomic<bool> is_closed_ = false;
};

AgentHandle* init_built_in(const std::string& backend, const StoreHandle& handle, const std::string& name,
                           const rpc::AgentOptions& options) {
  rpc::Store& store = handle.get();
  const Waiting waiting;
  return new AgentHandle{rpc::backend_registry::init_backend(rpc::BackendType::named(backend), store, name,
                                                             store.rank(), store.size(), options),
                         store.rank(), store.size()};
}

}  // namespace

detail::WorkerState::AgentFactory python_agent_factory(nb::handle connect) {
  return [connect](rpc::Store& store) {
    std::unique_ptr<rpc::Agent> agent;
    with_gil([&] {
      const nb::object handle = nb::cast(StoreHandle{&store});
      const std::unique_ptr<StoreHandle, void (*)(StoreHandle*)> expiry(
          nb::inst_ptr<StoreHandle>(handle), [](StoreHandle* its) { its->store = nullptr; });
      const nb::object made = connect(handle);
      agent = nb::isinstance<AgentHandle>(made) ? std::move(nb::cast<AgentHandle&>(made).agent)
                                                : std::make_unique<PythonAgent>(made);
    });
    return agent;
  };
}

void bind_rpc_agents(nb::module_& module) {
  nb::class_<StoreHandle>(module, "RpcStore")
      .def("rank", [](const StoreHandle& self) { return self.get().rank(); })
      .def("size", [](const StoreHandle& self) { return self.get().size(); })
      .def("own_address", [](const StoreHandle& self) { return self.get().own_address(); })
      .def(
          "all_gather",
          [](const StoreHandle& self, const std::string& text) { return self.get().all_gather(text); },
          "text"_a, nb::call_guard<Waiting>());

  nb::class_<InboxHandle>(module, "RpcInbox")
      .def(
          "deliver",
          [](const InboxHandle& self, int peer, nb::handle data) {
            rpc::Message message = message_of(data);
            const WithoutGil released;
            self.inbox->deliver(peer, std::move(message));
          },
          "peer"_a, "data"_a)
      .def(
          "lose",
          [](const InboxHandle& self, int peer, const std::string& reason) {
            self.inbox->lose(peer, reason);
          },
          "peer"_a, "reason"_a, nb::call_guard<WithoutGil>());

  nb::class_<AgentHandle>(module, "RpcAgent")
      .def_static("connect", init_built_in)
      .def(
          "start",
          [](AgentHandle& self, const InboxHandle& inbox) {
            if (std::exchange(self.has_started, true)) throw Error("the agent has started already");
            const WithoutGil released;
            self.get().start(inbox.inbox);
          },
          "inbox"_a)
      .def(
          "send",
          [](const AgentHandle& self, int peer, nb::handle data) {
            rpc::Message message = message_of(data);
            if (peer < 0 || peer >= self.size || peer == self.rank || message.bytes.empty())
              throw ValueError("an agent sends a message that is not empty, to another worker's rank");
            const WithoutGil released;
            self.get().send(peer, std::move(message));
          },
          "peer"_a, "data"_a)
      .def("close", [](const AgentHandle& self) { self.get().close(); }, nb::call_guard<WithoutGil>());
}

}  // namespace holdall::python
