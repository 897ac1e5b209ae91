// Internal: accepting TCP connections on an event loop of Boost.Asio.
#pragma once

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <list>

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

// Asio's default executor hides its type, which costs time in each operation and in compiling.
using LoopExecutor = boost::asio::io_context::executor_type;
using TcpSocket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, LoopExecutor>;
using LoopTimer =
    boost::asio::basic_waitable_timer<std::chrono::steady_clock,
                                      boost::asio::wait_traits<std::chrono::steady_clock>, LoopExecutor>;

/// It listens on each address of the request's host. Once the loop runs, only its thread may use it.
class Listener {
 public:
  /// `make_room` is called when the process has no descriptor left, and says whether it has freed one.
  Listener(boost::asio::io_context& loop, const EndpointRequest& request,
           std::function<void(TcpSocket)> admit, std::function<bool()> make_room);

  int port() const { return port_; }
  /// Begins to accept. Call it now and then, as a failure to accept pauses it.
  void resume();
  /// Admits those that the system has already let in, and no others.
  void close();

 private:
  struct Door {
    boost::asio::basic_socket_acceptor<boost::asio::ip::tcp, LoopExecutor> acceptor;
    bool is_waiting = false;
  };

  void wait_at(Door& door);
  /// Admits up to `most` that wait. False if that failed.
  bool accept_at(Door& door, int most);

  const std::function<void(TcpSocket)> admit_;
  const std::function<bool()> make_room_;
  std::list<Door> doors_;
  int port_;
};

/// Until it has no more work. What a handler throws ends only that handler's connection.
void run_loop(boost::asio::io_context& loop);

}  // namespace holdall::detail
