// Internal: accepting TCP connections on an event loop of Boost.Asio.
#pragma once

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <list>
#include <thread>

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

// Asio's default executor hides its type, which costs time in each operation and in compiling.
using LoopExecutor = boost::asio::io_context::executor_type;
using TcpSocket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, LoopExecutor>;
using LoopTimer =
    boost::asio::basic_waitable_timer<std::chrono::steady_clock,
                                      boost::asio::wait_traits<std::chrono::steady_clock>, LoopExecutor>;

/// Accepts on each address of the request's host, with a thread of its own that calls the two functions.
class Listener {
 public:
  /// `look_around` is called a few times a second.
  Listener(
      const EndpointRequest& request, std::function<void(TcpSocket)> admit,
      std::function<void()> look_around = [] {});
  /// Admits those that the system has already let in, and no others.
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  int port() const { return port_; }

 private:
  struct Door {
    boost::asio::basic_socket_acceptor<boost::asio::ip::tcp, LoopExecutor> acceptor;
    bool is_waiting = false;
  };

  /// A failure to accept, as when the process has no descriptor left, pauses a door until this comes again.
  void tick();
  void wait_at(Door& door);
  /// Admits up to `most` that wait. False if that failed.
  bool accept_at(Door& door, int most);

  const std::function<void(TcpSocket)> admit_;
  const std::function<void()> look_around_;
  int port_;
  boost::asio::io_context loop_{1};
  std::list<Door> doors_;
  LoopTimer timer_{loop_};
  std::thread thread_;
};

/// Until it has no more work. What a handler throws ends only that handler's connection.
void run_loop(boost::asio::io_context& loop);

}  // namespace holdall::detail
