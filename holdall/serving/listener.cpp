#include "holdall/serving/listener.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <boost/asio/post.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/rpc/host_and_port.h"

namespace holdall::detail {
namespace {

using Tcp = boost::asio::ip::tcp;

// Between these, the loop attends to its other doors.
constexpr int kAcceptedAtOnce = 8;

std::vector<boost::asio::ip::address> addresses_of(const LoopExecutor& executor, const std::string& host) {
  boost::system::error_code error;
  const auto found = boost::asio::ip::basic_resolver<Tcp, LoopExecutor>(executor).resolve(
      host, "0", Tcp::resolver::numeric_service, error);
  if (error) fail("cannot find the host {}: {}", quote(host), error.message());
  std::vector<boost::asio::ip::address> addresses;
  for (const auto& entry : found) {
    const boost::asio::ip::address address = entry.endpoint().address();
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return addresses;
}

void keep_from_children(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

}  // namespace

Listener::Listener(const EndpointRequest& request, std::function<void(TcpSocket)> admit,
                   std::function<void()> look_around)
    : admit_(std::move(admit)), look_around_(std::move(look_around)), port_(request.port) {
  int failure = 0;
  for (const auto& address : addresses_of(loop_.get_executor(), request.host)) {
    try {
      // This binds and listens.
      Door door{{loop_.get_executor(), Tcp::endpoint(address, static_cast<std::uint16_t>(port_))}};
      door.acceptor.non_blocking(true);
      keep_from_children(door.acceptor.native_handle());
      port_ = door.acceptor.local_endpoint().port();
      doors_.push_back(std::move(door));
    } catch (const boost::system::system_error& error) {
      // A host's name may also stand for an address that this machine lacks, such as ::1.
      failure = error.code().value();
      if (failure == EADDRINUSE) break;
    }
  }
  if (doors_.empty() || failure == EADDRINUSE)
    throw IoError(fmt::format("cannot listen on {}", printable(host_and_port(request.host, port_))), failure);
  tick();
  thread_ = std::thread(run_loop, std::ref(loop_));
}

Listener::~Listener() {
  boost::asio::post(loop_.get_executor(), [this] {
    loop_.stop();
    for (Door& door : doors_) accept_at(door, SOMAXCONN);
  });
  thread_.join();
}

void Listener::tick() {
  timer_.expires_after(std::chrono::milliseconds(200));
  timer_.async_wait([this](boost::system::error_code) { tick(); });
  look_around_();
  for (Door& door : doors_) {
    if (!door.is_waiting) wait_at(door);
  }
}

void Listener::wait_at(Door& door) {
  door.is_waiting = true;
  door.acceptor.async_wait(Tcp::socket::wait_read, [this, &door](boost::system::error_code error) {
    door.is_waiting = false;
    if (!error && accept_at(door, kAcceptedAtOnce)) wait_at(door);
  });
}

bool Listener::accept_at(Door& door, int most) {
  for (int count = 0; count < most; ++count) {
    boost::system::error_code error;
    TcpSocket socket = door.acceptor.accept(error);
    if (error == boost::asio::error::would_block) return true;
    if (error) return false;
    keep_from_children(socket.native_handle());
    std::ignore = socket.set_option(Tcp::no_delay(true), error);
    admit_(std::move(socket));
  }
  return true;
}

void run_loop(boost::asio::io_context& loop) {
  while (!loop.stopped()) {
    try {
      loop.run();
    } catch (const std::exception& error) {
      log(LogLevel::warning, fmt::format("a connection failed: {}", error.what()));
    }
  }
}

}  // namespace holdall::detail
