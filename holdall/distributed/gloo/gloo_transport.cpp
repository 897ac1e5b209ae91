// The plug-in for Gloo's TCP transport.
#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/tcp/device.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "holdall/distributed/messages/batch_scheduling.h"
#include "holdall/distributed/plugin.h"

namespace holdall::distributed {
namespace {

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
      is_send ? buffer_->send(peer, slot) : buffer_->recv(peer, slot);
    } catch (const std::exception& error) {
      rethrow_plainly(error);
    }
  }

  void wait(std::chrono::milliseconds limit) override {
    // If the connection closes right after a transfer, Gloo reports that first and the completion second.
    for (const bool is_retry : {false, true}) {
      try {
        if (is_send_ ? buffer_->waitSend(limit) : buffer_->waitRecv(limit)) return;
        break;
      } catch (const std::exception& error) {
        if (is_retry) rethrow_plainly(error);
      }
    }
    throw std::runtime_error("the wait was interrupted");
  }

  void interrupt() override { buffer_->abortWaitRecv(); }

 private:
  std::unique_ptr<UnboundBuffer> buffer_;
  bool is_send_;
};

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(const BackendRequest& request) {
    // Gloo writes to sockets without guarding against a dead peer's SIGPIPE.
    struct sigaction current{};
    if (sigaction(SIGPIPE, nullptr, &current) == 0 && current.sa_handler == SIG_DFL)
      std::signal(SIGPIPE, SIG_IGN);

    const std::unique_ptr<Rendezvous> meeting = request.meet();
    gloo::transport::tcp::attr address;
    const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
    if (interface != nullptr && *interface != '\0') {
      address.iface = interface;
    } else {
      address.hostname = meeting->own_address();
    }
    const detail::PoliteThreads polite;
    context_ = gloo::transport::tcp::CreateDevice(address)->createContext(request.rank, request.size);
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

  void close() override {
    for_each_peer([&](int peer) { context_->getPair(peer)->close(); });
  }

 private:
  template <class Body>
  void for_each_peer(const Body& body) const {
    for (int peer = 0; peer < context_->size; ++peer) {
      if (peer != context_->rank) body(peer);
    }
  }

  std::shared_ptr<gloo::transport::Context> context_;
};

}  // namespace
}  // namespace holdall::distributed

holdall::distributed::Transport* holdall_connect_1(const holdall::distributed::BackendRequest& request) {
  return request.size == 1 ? nullptr : new holdall::distributed::GlooTransport(request);
}
