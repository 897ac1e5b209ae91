#include "python/bindings/python_transport.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "holdall/distributed/native_transport.h"
#include "python/bindings/gil.h"

namespace holdall::python {
namespace {

// The progress engine calls these under its lock. So whoever takes that lock must have given up the GIL.
template <class Body>
void call_transport(const Body& body) {
  with_gil([&] {
    try {
      body();
    } catch (const nb::python_error& error) {
      throw std::runtime_error(nb::str(error.value()).c_str());
    }
  });
}

double seconds_of(std::chrono::milliseconds time) { return std::chrono::duration<double>(time).count(); }

class PythonTransfer final : public distributed::Transfer {
 public:
  explicit PythonTransfer(nb::handle handle) : handle_(hold(handle)) {}

  // The bytes may be freed next, so the handle cannot wait to be dropped later.
  ~PythonTransfer() override {
    if (Py_IsInitialized() != 0) with_gil([&] { handle_.reset(); });
  }

  void wait(std::chrono::milliseconds limit) override {
    call_transport([&] { nb::handle(handle_.get()).attr("wait")(seconds_of(limit)); });
  }

 private:
  HeldObject handle_;
};

nb::object view_of(std::span<const std::byte> bytes) {
  // PyTorch has no read-only tensors, so an input's view is writable too. An empty view needs an address.
  static char nothing = 0;
  char* const data = bytes.empty() ? &nothing : reinterpret_cast<char*>(const_cast<std::byte*>(bytes.data()));
  return nb::steal(PyMemoryView_FromMemory(data, std::ssize(bytes), PyBUF_WRITE));
}

// The methods of `TorchCollectives`, in holdall.distributed._torch_backend.
class PythonCommunicator final : public detail::Communicator {
 public:
  using ByteSpan = detail::ByteSpan;
  using PartSizes = detail::PartSizes;
  using Reduction = detail::Reduction;

  explicit PythonCommunicator(nb::handle object)
      : object_(hold(object)), rank_(nb::cast<int>(object.attr("rank"))) {}

  bool supports(const Reduction& reduction) const override {
    bool is_supported = false;
    call_transport([&] { is_supported = nb::cast<bool>(method("supports")(names_of(reduction))); });
    return is_supported;
  }
  void broadcast(ByteSpan values, int root) override {
    call_transport([&] { method("broadcast")(view_of(values), root); });
  }
  void all_reduce(ByteSpan values, const Reduction& reduction) override {
    call_transport([&] { method("all_reduce")(view_of(values), names_of(reduction)); });
  }
  void reduce(ByteSpan values, int root, const Reduction& reduction) override {
    call_transport([&] { method("reduce")(view_of(values), root, names_of(reduction)); });
  }
  void all_gather(ByteSpan parts, PartSizes sizes) override {
    call_transport([&] { method("all_gather")(view_of(parts), list_of(sizes)); });
  }
  void gather(ByteSpan parts, ByteSpan own, int root) override {
    call_transport([&] { method("gather")(view_of(parts), view_of(own), root); });
  }
  void scatter(ByteSpan own, ByteSpan parts, int root) override {
    call_transport([&] { method("scatter")(view_of(own), view_of(parts), root); });
  }
  void reduce_scatter(ByteSpan own, ByteSpan parts, PartSizes sizes, const Reduction& reduction) override {
    reduce_and_take_part(own, parts, sizes, rank_, reduction);
  }
  void all_to_all(ByteSpan output, PartSizes output_sizes, ByteSpan input, PartSizes input_sizes) override {
    call_transport([&] {
      method("all_to_all")(view_of(output), list_of(output_sizes), view_of(input), list_of(input_sizes));
    });
  }

 private:
  nb::object method(const char* name) const { return nb::handle(object_.get()).attr(name); }
  static std::vector<std::size_t> list_of(PartSizes sizes) { return {sizes.begin(), sizes.end()}; }
  static nb::tuple names_of(const Reduction& reduction) {
    return nb::make_tuple(std::string(name_of(reduction.op)), std::string(name_of(reduction.dtype)));
  }

  HeldObject object_;
  int rank_;
};

template <class Base>
class PythonTransport : public Base {
 public:
  explicit PythonTransport(nb::handle its)
      : object_(hold(its)), rank_(nb::cast<int>(its.attr("rank"))), size_(nb::cast<int>(its.attr("size"))) {
    if (rank_ < 0 || rank_ >= size_) throw ValueError("a transport's rank must be from 0 to its size - 1");
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<distributed::Transfer> send(int peer, distributed::Lane lane,
                                              std::span<const std::byte> bytes) override {
    return start("send", peer, lane, bytes);
  }

  std::unique_ptr<distributed::Transfer> receive(int peer, distributed::Lane lane,
                                                 std::span<std::byte> bytes) override {
    return start("receive", peer, lane, bytes);
  }

 protected:
  nb::handle object() const { return object_.get(); }

 private:
  std::unique_ptr<distributed::Transfer> start(const char* method, int peer, distributed::Lane lane,
                                               std::span<const std::byte> bytes) const {
    std::unique_ptr<distributed::Transfer> transfer;
    call_transport([&] {
      transfer = std::make_unique<PythonTransfer>(
          object().attr(method)(peer, static_cast<int>(lane), view_of(bytes)));
    });
    return transfer;
  }

  HeldObject object_;
  int rank_;
  int size_;
};

class TorchTransport final : public PythonTransport<detail::NativeTransport> {
 public:
  using PythonTransport::PythonTransport;

  std::unique_ptr<detail::Communicator> make_communicator(const std::vector<int>& members,
                                                          std::uint64_t context) override {
    std::unique_ptr<detail::Communicator> communicator;
    call_transport([&] {
      const nb::object collectives = object().attr("collectives")(members, context);
      if (!collectives.is_none()) communicator = std::make_unique<PythonCommunicator>(collectives);
    });
    return communicator;
  }

  void close() override {
    if (Py_IsInitialized() != 0) call_transport([&] { object().attr("close")(); });
  }
};

template <class Transport>
distributed::BackendFactory backend_of(const nb::callable& factory) {
  return [held = hold(factory)](const distributed::BackendRequest& request) {
    std::unique_ptr<distributed::Transport> transport;
    with_gil([&] {
      transport = std::make_unique<Transport>(nb::handle(held.get())(
          request.rank, request.size, seconds_of(request.timeout), request.init_method));
    });
    return transport;
  };
}

}  // namespace

distributed::BackendFactory python_backend(const nb::callable& factory) {
  return backend_of<PythonTransport<distributed::Transport>>(factory);
}

distributed::BackendFactory torch_backend(const nb::callable& factory) {
  return backend_of<TorchTransport>(factory);
}

}  // namespace holdall::python
