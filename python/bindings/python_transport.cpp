#include "python/bindings/python_transport.h"

#include <nanobind/stl/string.h>

#include "python/bindings/gil.h"

namespace holdall::python {
namespace {

// The engine calls these under its lock. So whoever takes that lock must have given up the GIL.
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

class PythonTransport final : public distributed::Transport {
 public:
  explicit PythonTransport(nb::handle object)
      : object_(hold(object)),
        rank_(nb::cast<int>(object.attr("rank"))),
        size_(nb::cast<int>(object.attr("size"))) {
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

 private:
  std::unique_ptr<distributed::Transfer> start(const char* method, int peer, distributed::Lane lane,
                                               std::span<const std::byte> bytes) const {
    std::unique_ptr<distributed::Transfer> transfer;
    call_transport([&] {
      // PyTorch has no read-only tensors, so a send's view is writable too.
      char* const data = reinterpret_cast<char*>(const_cast<std::byte*>(bytes.data()));
      const nb::object view = nb::steal(PyMemoryView_FromMemory(data, std::ssize(bytes), PyBUF_WRITE));
      transfer = std::make_unique<PythonTransfer>(
          nb::handle(object_.get()).attr(method)(peer, static_cast<int>(lane), view));
    });
    return transfer;
  }

  HeldObject object_;
  int rank_;
  int size_;
};

}  // namespace

distributed::BackendFactory python_backend(const nb::callable& factory) {
  return [held = hold(factory)](const distributed::BackendRequest& request) {
    std::unique_ptr<distributed::Transport> transport;
    with_gil([&] {
      transport = std::make_unique<PythonTransport>(nb::handle(held.get())(
          request.rank, request.size, seconds_of(request.timeout), request.init_method));
    });
    return transport;
  };
}

}  // namespace holdall::python
