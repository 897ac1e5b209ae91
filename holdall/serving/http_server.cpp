#include "holdall/serving/http_server.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/asio/post.hpp>

#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/serving/http_connection.h"
#include "holdall/serving/tls_context.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

class HttpEndpoint final : public Endpoint {
 public:
  HttpEndpoint(Predictor& predictor, const EndpointRequest& request)
      : site_{predictor, request.options, HttpRoutes(predictor, request)},
        most_connections_(request.most_connections),
        listener_(loop_, request, std::bind_front(&HttpEndpoint::admit, this),
                  [this] { return make_room(); }) {
    if (request.credentials.has_tls())
      site_.tls =
          std::make_unique<boost::asio::ssl::context>(make_tls_context(request.credentials).release());
    look_around();
    thread_ = std::thread(run_loop, std::ref(loop_));
  }

  ~HttpEndpoint() override {
    boost::asio::post(loop_.get_executor(), [this] {
      site_.draining_since = HttpClock::now();
      listener_.close();
      timer_.cancel();
    });
    thread_.join();
  }

  int port() const override { return listener_.port(); }

 private:
  void admit(TcpSocket socket) {
    if (site_.open.size() >= most_connections_) make_room();
    std::make_shared<HttpConnection>(site_, std::move(socket))->start();
  }

  /// Closes the connection whose client is furthest behind. False if all wait for the server.
  bool make_room() {
    const auto worst = std::ranges::min_element(site_.open, {}, &HttpConnection::behind_since);
    if (worst == site_.open.end() || (*worst)->behind_since() == HttpClock::time_point::max()) return false;
    (*worst)->close();
    return true;
  }

  /// Its timer keeps the loop running, until a drain has ended.
  void look_around() {
    const auto now = HttpClock::now();
    const bool is_draining = site_.draining_since.has_value();
    const bool is_over =
        is_draining && now - *site_.draining_since >= to_nanoseconds(site_.options.drain_timeout);
    if (is_draining && site_.open.empty() && site_.predicting == 0) return;
    timer_.expires_after(is_draining ? 5ms : 100ms);
    timer_.async_wait([this](boost::system::error_code) { look_around(); });
    listener_.resume();
    if (is_over && !site_.open.empty()) {
      log(LogLevel::warning,
          fmt::format("serve.drain_timeout has passed, so {} connection(s) are cut", site_.open.size()));
    }
    const bool is_memory_short = site_.predictor.budget().is_short();
    for (auto next = site_.open.begin(); next != site_.open.end();) {
      HttpConnection& connection = **next++;
      is_over ? connection.close() : connection.check_time(now, is_memory_short);
    }
  }

  HttpSite site_;
  const std::size_t most_connections_;
  /// The number says how many threads run it.
  boost::asio::io_context loop_{1};
  Listener listener_;
  LoopTimer timer_{loop_};
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Endpoint> serve_http(Predictor& predictor, const EndpointRequest& request) {
  return std::make_unique<HttpEndpoint>(predictor, request);
}

}  // namespace holdall::detail
