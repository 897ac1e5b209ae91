// The plug-in for Gloo: connecting the ranks over TCP, and moving bytes between two of them.
#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/tcp/device.h>

#include <csignal>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "holdall/distributed/gloo/gloo_connections.h"
#include "holdall/distributed/messages/batch_scheduling.h"
#include "holdall/distributed/plugin.h"

namespace holdall::detail {
namespace {

using distributed::BackendRequest;
using distributed::Lane;
using distributed::Rendezvous;
using distributed::Transfer;
using gloo::transport::UnboundBuffer;

// Gloo starts its messages with a place in its own source.
[[noreturn]] void rethrow_plainly(const std::exception& error) {
  const std::string text = error.what();
  const std::size_t end = text.find("] ");
  throw std::runtime_error(text.starts_with('[') && end != std::string::npos ? text.substr(end + 2) : text);
}

class GlooTransfer final : public Transfer {
 public:
  GlooTransfer(gloo::transport::Context& context, int peer, Lane lane, void* data, std::size_t bytes,
               bool is_send)
      : buffer_(context.createUnboundBuffer(data, bytes)), is_send_(is_send) {
    const auto slot = static_cast<std::uint64_t>(lane);
    try {
      if (peer != kAnyPeer) {
        is_send ? buffer_->send(peer, slot) : buffer_->recv(peer, slot);
        return;
      }
      std::vector<int> all(context.size);
      std::iota(all.begin(), all.end(), 0);
      buffer_->recv(std::move(all), slot);
    } catch (const std::exception& error) {
      rethrow_plainly(error);
    }
  }

  void wait(std::chrono::milliseconds limit) override {
    try {
      if (await_buffer(*buffer_, is_send_, limit)) return;
    } catch (const std::exception& error) {
      rethrow_plainly(error);
    }
    throw std::runtime_error("the wait was interrupted");
  }

  void interrupt() override { buffer_->abortWaitRecv(); }

 private:
  std::unique_ptr<UnboundBuffer> buffer_;
  bool is_send_;
};

// On the first interface in GLOO_SOCKET_IFNAME that this machine has, or else on the address.
std::shared_ptr<gloo::transport::Device> open_device(const std::string& address) {
  const char* const variable = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string list = variable == nullptr ? "" : variable;
  if (list.empty()) return gloo::transport::tcp::CreateDevice(address.c_str());
  std::istringstream names(list);
  for (gloo::transport::tcp::attr place; std::getline(names >> std::ws, place.iface, ',');) {
    try {
      if (!place.iface.empty()) return gloo::transport::tcp::CreateDevice(place);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next one may be there
    }
  }
  throw std::invalid_argument("GLOO_SOCKET_IFNAME is \"" + list +
                              "\", and this machine has no such interface with an address");
}

class GlooTransport final : public NativeTransport {
 public:
  explicit GlooTransport(const BackendRequest& request) {
    // Gloo writes to sockets without guarding against a dead peer's SIGPIPE.
    struct sigaction current{};
    if (sigaction(SIGPIPE, nullptr, &current) == 0 && current.sa_handler == SIG_DFL)
      std::signal(SIGPIPE, SIG_IGN);

    const std::unique_ptr<Rendezvous> meeting = request.meet();
    // The thread that it starts inherits the policy.
    const BatchScheduling batch(!request.serves_calls);
    context_ = open_device(meeting->own_address())->createContext(request.rank, request.size);
    connections_->context = context_;
    // Gloo waits five times as long for a connection.
    context_->setTimeout(request.timeout / 5 + std::chrono::milliseconds(1));
    std::vector<std::string> addresses(request.size);
    for_each_peer([&](int peer) {
      const std::vector<char> bytes = context_->createPair(peer)->address().bytes();
      addresses[peer].assign(bytes.begin(), bytes.end());
    });
    addresses = meeting->exchange(addresses);
    for_each_peer([&](int peer) {
      try {
        context_->getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
      } catch (const std::exception& error) {
        throw std::runtime_error("cannot reach rank " + std::to_string(peer) +
                                 ", which GLOO_SOCKET_IFNAME may mend: " + error.what());
      }
    });
  }

  int rank() const override { return context_->rank; }
  int size() const override { return context_->size; }

  std::unique_ptr<Transfer> send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    return std::make_unique<GlooTransfer>(*context_, peer, lane, const_cast<std::byte*>(bytes.data()),
                                          bytes.size(), true);
  }

  std::unique_ptr<Transfer> receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    return std::make_unique<GlooTransfer>(*context_, peer, lane, bytes.data(), bytes.size(), false);
  }

  std::unique_ptr<Communicator> make_communicator(const std::vector<int>& members,
                                                  std::uint64_t context) override {
    return make_gloo_communicator(connections_, members, context);
  }

  void close() override {
    for_each_peer([&](int peer) { context_->getPair(peer)->close(); });
    connections_->interrupt();
  }

 private:
  template <class Body>
  void for_each_peer(const Body& body) const {
    for (int peer = 0; peer < context_->size; ++peer) {
      if (peer != context_->rank) body(peer);
    }
  }

  std::shared_ptr<gloo::transport::Context> context_;
  std::shared_ptr<GlooConnections> connections_ = std::make_shared<GlooConnections>();
};

}  // namespace
}  // namespace holdall::detail

holdall::distributed::Transport* holdall_connect_2(const holdall::distributed::BackendRequest& request) {
  return request.size == 1 ? nullptr : new holdall::detail::GlooTransport(request);
}
