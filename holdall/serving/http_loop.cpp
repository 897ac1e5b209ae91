#include "holdall/serving/http_loop.h"

#include <algorithm>
#include <boost/asio/post.hpp>

#include "holdall/base/sleep.h"

namespace holdall::detail {

HttpLoop::HttpLoop(HttpSite& site, std::size_t most_connections)
    : site_(site), most_connections_(most_connections) {
  look_around();
  thread_ = std::thread(run_loop, std::ref(loop_));
}

HttpLoop::~HttpLoop() {
  if (!thread_.joinable()) return;
  begin_drain();
  end();
}

void HttpLoop::take(TcpSocket socket) {
  const auto protocol = socket.local_endpoint().protocol();
  TcpSocket own(loop_.get_executor(), protocol, socket.release());
  places_in_line_.acquire();
  ++clients_.count;
  boost::asio::post(loop_.get_executor(), [this, own = std::move(own)]() mutable { admit(std::move(own)); });
}

void HttpLoop::begin_drain() {
  boost::asio::post(loop_.get_executor(), [this] {
    clients_.draining_since = HttpClock::now();
    timer_.cancel();
  });
}

std::size_t HttpLoop::end() {
  thread_.join();
  return cut_;
}

void HttpLoop::admit(TcpSocket socket) {
  while (clients_.open.size() >= most_connections_ && make_room()) continue;
  places_in_line_.release();
  std::make_shared<HttpConnection>(site_, clients_, std::move(socket))->start();
}

bool HttpLoop::make_room() {
  const auto worst = std::ranges::min_element(clients_.open, {}, &HttpConnection::behind_since);
  if (worst == clients_.open.end() || (*worst)->behind_since() == HttpClock::time_point::max()) return false;
  (*worst)->close();
  return true;
}

void HttpLoop::look_around() {
  const auto now = HttpClock::now();
  const auto& draining_since = clients_.draining_since;
  if (draining_since && clients_.open.empty() && clients_.predicting == 0) return;
  timer_.expires_after(std::chrono::milliseconds(draining_since ? 5 : 100));
  timer_.async_wait([this](boost::system::error_code) { look_around(); });
  const bool is_over = draining_since && now - *draining_since >= to_nanoseconds(site_.options.drain_timeout);
  if (is_over) cut_ += clients_.open.size();
  const bool is_memory_short = site_.predictor.budget().is_short();
  for (auto next = clients_.open.begin(); next != clients_.open.end();) {
    HttpConnection& connection = **next++;
    is_over ? connection.close() : connection.check_time(now, is_memory_short);
  }
}

}  // namespace holdall::detail
