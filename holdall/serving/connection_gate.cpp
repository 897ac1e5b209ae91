#include "holdall/serving/connection_gate.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "holdall/serving/listener.h"

namespace holdall::detail {
namespace {

std::uint32_t silent_milliseconds(int descriptor) {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length);
  return std::min(info.tcpi_last_data_recv, info.tcpi_last_data_sent);
}

class ConnectionGate final : public Endpoint {
 public:
  ConnectionGate(std::unique_ptr<ConnectionTaker> taker, const EndpointRequest& request)
      : taker_(std::move(taker)),
        most_connections_(request.most_connections),
        listener_(std::make_unique<Listener>(request, std::bind_front(&ConnectionGate::admit, this),
                                             [this] { forget_ended(); })) {}

  ~ConnectionGate() override {
    listener_.reset();
    for (const pollfd& connection : open_) close(connection.fd);
  }

  int port() const override { return listener_->port(); }

 private:
  void admit(TcpSocket socket) {
    if (open_.size() >= most_connections_) make_room();
    const auto duplicate = [&] { return fcntl(socket.native_handle(), F_DUPFD_CLOEXEC, 0); };
    int own = duplicate();
    if (own < 0 && make_room()) own = duplicate();
    if (own < 0) return;
    // With no events asked for, poll tells only of a connection's end.
    open_.push_back({own, 0, 0});
    socket.native_non_blocking(true);
    taker_->take(socket.release());
  }

  /// False if none has ended.
  bool forget_ended() {
    if (poll(open_.data(), open_.size(), 0) <= 0) return false;
    std::erase_if(open_, [](const pollfd& connection) {
      if (connection.revents != 0) close(connection.fd);
      return connection.revents != 0;
    });
    return true;
  }

  bool make_room() {
    if (forget_ended()) return true;
    std::vector<std::pair<std::uint32_t, int>> by_silence;
    by_silence.reserve(open_.size());
    for (const pollfd& connection : open_)
      by_silence.emplace_back(silent_milliseconds(connection.fd), connection.fd);
    // The system's clock is coarse, so among equals the older connection must stay first.
    std::ranges::stable_sort(by_silence, std::greater(), &std::pair<std::uint32_t, int>::first);
    // Ending several at once spares a flood of connections a search for each.
    by_silence.resize((open_.size() + 63) / 64);
    for (const auto& [silence, descriptor] : by_silence) shutdown(descriptor, SHUT_RDWR);
    return forget_ended();
  }

  /// It drains once the rest has ended.
  const std::unique_ptr<ConnectionTaker> taker_;
  const std::size_t most_connections_;
  /// The oldest first.
  std::vector<pollfd> open_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace

std::unique_ptr<Endpoint> listen_for(std::unique_ptr<ConnectionTaker> taker, const EndpointRequest& request) {
  return std::make_unique<ConnectionGate>(std::move(taker), request);
}

}  // namespace holdall::detail
