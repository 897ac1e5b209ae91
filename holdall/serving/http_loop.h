// Internal: one thread with an event loop, and the HTTP connections that it attends to.
#pragma once

#include <atomic>
#include <semaphore>
#include <thread>

#include "holdall/serving/http_connection.h"

namespace holdall::detail {

/// Its methods are for one other thread at a time.
class HttpLoop {
 public:
  /// Past `most_connections`, a new one takes the place of the one whose client is furthest behind.
  HttpLoop(HttpSite& site, std::size_t most_connections);
  ~HttpLoop();
  HttpLoop(const HttpLoop&) = delete;
  HttpLoop& operator=(const HttpLoop&) = delete;

  /// It waits while the loop has yet to see earlier ones, so that few are open beyond the limit.
  void take(TcpSocket socket);
  std::size_t connections() const { return clients_.count; }

  void begin_drain();
  /// Waits for the drain. Returns how many connections it had to cut.
  std::size_t end();

 private:
  void admit(TcpSocket socket);
  /// False if all clients wait for the server.
  bool make_room();
  /// Its timer keeps the loop running, until a drain has ended.
  void look_around();

  HttpSite& site_;
  const std::size_t most_connections_;
  HttpClients clients_;
  std::size_t cut_ = 0;
  std::counting_semaphore<> places_in_line_{2};
  /// The number says how many threads run it.
  boost::asio::io_context loop_{1};
  LoopTimer timer_{loop_};
  std::thread thread_;
};

}  // namespace holdall::detail
