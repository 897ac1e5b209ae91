#include "holdall/serving/http_connection.h"

#include <boost/asio/post.hpp>
#include <cstring>

#include "holdall/base/sleep.h"
#include "holdall/serving/json_rows.h"

namespace holdall::detail {
namespace {

// A client that moves fewer bytes a second than this falls behind.
constexpr double kLeastPace = 64 << 10;
// In a drain, a request may already be on its way over an idle connection.
constexpr std::chrono::milliseconds kLastCall{250};
// The loop's thread predicts a lone client's requests itself only while they take less than this.
constexpr std::chrono::milliseconds kQuick{5};

// The rest is for small requests, which so pass while large ones take their time to arrive.
std::int64_t room_for_large_bodies(const ServeOptions& options) {
  return std::max(options.max_request_bytes, options.max_buffered_bytes - options.max_buffered_bytes / 16);
}

}  // namespace

HttpConnection::HttpConnection(HttpSite& site, HttpClients& clients, TcpSocket socket)
    : site_(site),
      clients_(clients),
      socket_(std::move(socket)),
      exchange_(site.predictor),
      input_(std::make_unique_for_overwrite<decltype(input_)::element_type>()) {
  if (site.tls) tls_ = std::make_unique<decltype(tls_)::element_type>(socket_, *site.tls);
  place_ = clients.open.insert(clients.open.end(), this);
}

HttpConnection::~HttpConnection() { close(); }

void HttpConnection::close() {
  if (place_ == clients_.open.end()) return;
  clients_.open.erase(std::exchange(place_, clients_.open.end()));
  --clients_.count;
  ErrorCode ignored;
  std::ignore = socket_.close(ignored);
}

void HttpConnection::start() {
  enter(Phase::idle, site_.options.idle_timeout);
  if (!tls_) return read();
  tls_->async_handshake(boost::asio::ssl::stream_base::server, [self = shared_from_this()](ErrorCode error) {
    if (!error) self->read();
  });
}

void HttpConnection::enter(Phase phase, double seconds) {
  phase_ = phase;
  behind_since_ = HttpClock::now();
  deadline_ = behind_since_ + to_nanoseconds(seconds);
}

void HttpConnection::count_progress(std::size_t bytes) {
  behind_since_ =
      std::min(HttpClock::now(), behind_since_ + to_nanoseconds(static_cast<double>(bytes) / kLeastPace));
}

void HttpConnection::check_time(HttpClock::time_point now, bool is_memory_short) {
  if (phase_ == Phase::predicting) return;
  const bool is_late = now >= deadline_;
  const bool is_stalled = now - behind_since_ >= kStalledAfter;
  const bool must_give_way = is_stalled && is_memory_short && exchange_.held.bytes() != 0;
  if (phase_ == Phase::idle) {
    if (is_late ||
        (clients_.draining_since && now - std::max(*clients_.draining_since, behind_since_) >= kLastCall))
      close();
  } else if (phase_ == Phase::closing) {
    if (is_late || is_stalled) close();
  } else if (is_late || must_give_way) {
    if (phase_ == Phase::replying || !unwritten_.empty()) return close();
    too_slow_ = is_late ? "the request did not arrive within serve.request_timeout"
                        : "the body stalled, and other requests need its part of serve.max_buffered_bytes";
    ErrorCode ignored;
    std::ignore = socket_.cancel(ignored);
  }
}

void HttpConnection::read() {
  if (!unread_.empty()) std::memmove(input_->data(), unread_.data(), unread_.size());
  unread_ = {input_->data(), unread_.size()};
  const auto room = boost::asio::buffer(*input_) + unread_.size();
  auto then = std::bind_front(&HttpConnection::on_read, shared_from_this());
  tls_ ? tls_->async_read_some(room, std::move(then)) : socket_.async_read_some(room, std::move(then));
}

void HttpConnection::on_read(ErrorCode error, std::size_t count) {
  if (!socket_.is_open()) return;
  if (too_slow_ != nullptr) return refuse(Status::too_slow, too_slow_);
  if (error) {
    if (phase_ != Phase::idle) refuse(Status::bad_request, "the request ends early");
    return;
  }
  unread_ = {input_->data(), unread_.size() + count};
  count_progress(count);
  parse();
}

void HttpConnection::parse() {
  if (phase_ == Phase::idle) {
    // Some clients end a body with a line that they do not count.
    unread_.remove_prefix(std::min(unread_.find_first_not_of("\r\n"), unread_.size()));
    if (unread_.empty()) return read();
    enter(Phase::head, site_.options.request_timeout);
    exchange_.head = {};
    exchange_.start = behind_since_;
    parser_ = std::make_unique<HttpParser>(site_.options.max_request_bytes);
  }
  try {
    phase_ == Phase::head ? parse_head() : parse_body();
  } catch (const Refusal& refusal) {
    refuse(refusal.status, refusal.what());
  }
}

void HttpConnection::parse_head() {
  HttpHead& head = exchange_.head;
  if (!parser_->read_head(unread_, head)) return read();
  if (const auto answer = site_.routes.answer_by_head(head, clients_.draining_since.has_value()))
    return reply(*answer, !head.has_body && answer->status != Status::no_length);
  parser_->begin_body(kJsonPadding);
  phase_ = Phase::body;
  if (!head.expects_continue) return parse_body();
  unwritten_ = kHttpContinue;
  write();
}

void HttpConnection::parse_body() {
  const bool is_whole = parser_->read_body(unread_);
  // Bytes count as they come, so that clients who only announce large bodies keep nobody out.
  const std::int64_t size = std::ssize(parser_->body());
  const std::int64_t more = size - exchange_.held.bytes();
  const bool crowds_out_small_ones = size > kSmallRequestBytes && site_.predictor.budget().waiting() + more >
                                                                      room_for_large_bodies(site_.options);
  if (crowds_out_small_ones || !exchange_.held.add(more)) return refuse(Status::overloaded, kTooManyBytes);
  if (!is_whole) return read();
  if (++site_.predicting <= site_.options.max_connections) return predict();
  --site_.predicting;
  refuse(Status::overloaded, "the server is overloaded: its requests fill serve.max_connections");
}

void HttpConnection::predict() {
  exchange_.body = std::move(parser_->body());
  parser_.reset();
  phase_ = Phase::predicting;
  behind_since_ = HttpClock::time_point::max();
  // Clients that take turns would wait for each other if this thread did their work.
  const bool is_alone = std::exchange(clients_.last_asker, this) == this && clients_.predicting == 0;
  auto done = [self = shared_from_this(), loop = socket_.get_executor(),
               start = HttpClock::now()](HttpReply answer) mutable {
    // The connection goes along, as it must end on the loop's thread.
    boost::asio::post(loop, [self = std::move(self), answer = std::move(answer), start] {
      --self->site_.predicting;
      --self->clients_.predicting;
      self->clients_.was_quick = HttpClock::now() - start < kQuick;
      self->reply(answer, true);
    });
  };
  site_.routes.predict(exchange_, is_alone && clients_.was_quick, std::move(done));
  ++clients_.predicting;
}

void HttpConnection::refuse(Status status, const std::string& error) {
  parser_.reset();
  exchange_.held.release();
  reply(site_.routes.refuse(exchange_.head, status, error), false);
}

void HttpConnection::reply(const HttpReply& answer, bool is_request_read) {
  parser_.reset();
  // Otherwise the next request's start is unknown.
  keeps_alive_ = is_request_read && exchange_.head.keeps_alive && !clients_.draining_since;
  unwritten_ = output_ = write_http_reply(answer, exchange_.head, keeps_alive_);
  enter(Phase::replying, site_.options.request_timeout);
  write();
}

void HttpConnection::write() {
  const boost::asio::const_buffer bytes(unwritten_.data(), unwritten_.size());
  auto then = std::bind_front(&HttpConnection::on_written, shared_from_this());
  tls_ ? tls_->async_write_some(bytes, std::move(then)) : socket_.async_write_some(bytes, std::move(then));
}

void HttpConnection::on_written(ErrorCode error, std::size_t count) {
  if (error || !socket_.is_open()) return;
  unwritten_.remove_prefix(count);
  count_progress(count);
  if (!unwritten_.empty()) return write();
  if (phase_ == Phase::body) return parse();
  std::string().swap(output_);
  exchange_.held.release();
  if (!keeps_alive_) return finish();
  enter(Phase::idle, site_.options.idle_timeout);
  parse();
}

void HttpConnection::finish() {
  enter(Phase::closing, site_.options.request_timeout);
  const auto end_output = [self = shared_from_this()](ErrorCode error) {
    std::ignore = self->socket_.shutdown(TcpSocket::shutdown_send, error);
    self->linger(error, 0);
  };
  if (!tls_) return end_output({});
  // With this it sends the notice of TLS's end, and does not wait for the client's.
  SSL_set_shutdown(tls_->native_handle(), SSL_RECEIVED_SHUTDOWN);
  tls_->async_shutdown(end_output);
}

// Drops what the client still sends, as to close with bytes unread could destroy the reply.
void HttpConnection::linger(ErrorCode error, std::size_t count) {
  if (error) return;
  count_progress(count);
  socket_.async_read_some(boost::asio::buffer(*input_),
                          std::bind_front(&HttpConnection::linger, shared_from_this()));
}

}  // namespace holdall::detail
