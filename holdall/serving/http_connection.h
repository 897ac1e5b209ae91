// Internal: one client's requests and replies, plain or through TLS. It never blocks.
#pragma once

#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <list>

#include "holdall/serving/http_routes.h"
#include "holdall/serving/listener.h"

namespace holdall::detail {

using HttpClock = std::chrono::steady_clock;

class HttpConnection;

/// What all of a server's connections share.
struct HttpSite {
  Predictor& predictor;
  const ServeOptions options;
  const HttpRoutes routes;
  /// Null without TLS.
  std::unique_ptr<boost::asio::ssl::context> tls;
  /// The requests that the predictor has.
  std::atomic<int> predicting = 0;
};

/// The connections of one event loop. Like them, all but `count` is used on its thread alone.
struct HttpClients {
  /// Each lives as long as it waits for its socket or the predictor.
  std::list<HttpConnection*> open;
  /// Those, and the ones that are on their way to the loop.
  std::atomic<std::size_t> count = 0;
  /// Their requests that the predictor has.
  int predicting = 0;
  /// Whose request it was given last. It is only compared.
  const HttpConnection* last_asker = nullptr;
  /// Whether its last answer took so little time that other clients could have waited for it.
  bool was_quick = false;
  std::optional<HttpClock::time_point> draining_since;
};

class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(HttpSite& site, HttpClients& clients, TcpSocket socket);
  ~HttpConnection();
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;

  void start();
  /// Ends what has taken too long. While memory is short, that includes a stalled client that holds some.
  void check_time(HttpClock::time_point now, bool is_memory_short);
  /// It leaves its loop's list at once.
  void close();

  /// Since when the client has kept the server waiting: each byte that it moves puts this forward a little.
  /// It is the greatest time while the client waits for the server.
  HttpClock::time_point behind_since() const { return behind_since_; }

 private:
  enum class Phase : std::uint8_t { idle, head, body, predicting, replying, closing };
  using ErrorCode = boost::system::error_code;

  void enter(Phase phase, double seconds);
  void count_progress(std::size_t bytes);
  void read();
  void on_read(ErrorCode error, std::size_t count);
  void parse();
  void parse_head();
  void parse_body();
  void predict();
  void refuse(Status status, const std::string& error);
  void reply(const HttpReply& answer, bool is_request_read);
  void write();
  void on_written(ErrorCode error, std::size_t count);
  void finish();
  void linger(ErrorCode error, std::size_t count);

  HttpSite& site_;
  HttpClients& clients_;
  TcpSocket socket_;
  std::unique_ptr<boost::asio::ssl::stream<TcpSocket&>> tls_;
  std::list<HttpConnection*>::iterator place_;

  Phase phase_ = Phase::idle;
  HttpClock::time_point deadline_;
  HttpClock::time_point behind_since_;
  /// Why the read that is under way was cancelled.
  const char* too_slow_ = nullptr;
  bool keeps_alive_ = false;

  std::unique_ptr<HttpParser> parser_;
  HttpExchange exchange_;
  std::unique_ptr<std::array<char, 2 * kMostHeadBytes>> input_;
  std::string_view unread_;
  std::string output_;
  std::string_view unwritten_;
};

}  // namespace holdall::detail
