#include "holdall/serving/http_server.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "holdall/base/log.h"
#include "holdall/base/threads.h"
#include "holdall/serving/http_loop.h"
#include "holdall/serving/tls_context.h"

namespace holdall::detail {
namespace {

// A client that has a loop to itself is answered without waking another thread.
std::size_t count_loops(std::size_t most_connections) {
  constexpr std::size_t kMostLoops = 32;
  // With fewer, a loop would have little choice of which to close.
  constexpr std::size_t kLeastConnections = 16;
  const std::size_t wanted = std::min<std::size_t>(get_num_threads(), kMostLoops);
  return std::clamp<std::size_t>(most_connections / kLeastConnections, 1, wanted);
}

class HttpEndpoint final : public Endpoint {
 public:
  HttpEndpoint(Predictor& predictor, const EndpointRequest& request)
      : site_{predictor, request.options, HttpRoutes(predictor, request)} {
    if (request.credentials.has_tls())
      site_.tls =
          std::make_unique<boost::asio::ssl::context>(make_tls_context(request.credentials).release());
    const std::size_t count = count_loops(request.most_connections);
    for (std::size_t loop = 0; loop < count; ++loop)
      loops_.emplace_back(site_, request.most_connections / count);
    listener_ = std::make_unique<Listener>(request, std::bind_front(&HttpEndpoint::admit, this));
  }

  ~HttpEndpoint() override {
    listener_.reset();
    for (HttpLoop& loop : loops_) loop.begin_drain();
    std::size_t cut = 0;
    for (HttpLoop& loop : loops_) cut += loop.end();
    if (cut != 0)
      log(LogLevel::warning, fmt::format("serve.drain_timeout has passed, so {} connection(s) are cut", cut));
  }

  int port() const override { return listener_->port(); }

 private:
  /// To the loop with the fewest connections. Equal ones take turns.
  void admit(TcpSocket socket) {
    const std::size_t last = chosen_;
    chosen_ = (last + 1) % loops_.size();
    for (std::size_t step = 2; step <= loops_.size(); ++step) {
      const std::size_t other = (last + step) % loops_.size();
      if (loops_[other].connections() < loops_[chosen_].connections()) chosen_ = other;
    }
    loops_[chosen_].take(std::move(socket));
  }

  HttpSite site_;
  std::deque<HttpLoop> loops_;
  std::size_t chosen_ = 0;
  std::unique_ptr<Listener> listener_;
};

}  // namespace

std::unique_ptr<Endpoint> serve_http(Predictor& predictor, const EndpointRequest& request) {
  return std::make_unique<HttpEndpoint>(predictor, request);
}

}  // namespace holdall::detail
