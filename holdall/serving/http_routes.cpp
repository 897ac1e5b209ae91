#include "holdall/serving/http_routes.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <charconv>

#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"
#include "holdall/serving/json_rows.h"

namespace holdall::detail {
namespace {

constexpr std::int64_t kMostHeadBytes = std::int64_t{32} << 10;
constexpr const char* kVersionHeader = "Holdall-Model-Version";

// The request that this thread answers. The library's handlers take no argument for it.
struct HttpExchange {
  Connection* connection = nullptr;
  bool expects_continue = false;
  /// Otherwise the next request's start is unknown.
  bool is_read_whole = false;
};
thread_local HttpExchange this_exchange;

bool has_body(const httplib::Request& request) {
  return request.has_header("Transfer-Encoding") ||
         (request.has_header("Content-Length") && request.get_header_value("Content-Length") != "0");
}

}  // namespace

HttpRoutes::HttpRoutes(Predictor& predictor, const EndpointRequest& request)
    : predictor_(predictor), options_(request.options), credentials_(request.credentials) {
  set_pre_routing_handler([this](const httplib::Request& its, httplib::Response& response) {
    return answer_by_head(its, response) ? HandlerResponse::Handled : HandlerResponse::Unhandled;
  });
  Post("/predict", [this](const httplib::Request& its, httplib::Response& response,
                          const httplib::ContentReader& reader) {
    const auto start = std::chrono::steady_clock::now();
    const Reply reply = predict(its, reader);
    predictor_.count_request("http", reply.status, start);
    write_reply(reply, response);
  });
  set_error_handler(HandlerWithResponse([this](const httplib::Request&, httplib::Response& response) {
    if (!response.body.empty()) return HandlerResponse::Unhandled;
    const Connection& connection = *this_exchange.connection;
    if (Socket::Deadline::clock::now() >= connection.deadline) {
      write_reply({Status::too_slow, "the request did not arrive within serve.request_timeout"}, response);
    } else {
      write_reply({static_cast<Status>(response.status),
                   "the request line or the headers are malformed, or too long"},
                  response);
    }
    return HandlerResponse::Handled;
  }));
  set_post_routing_handler([this](const httplib::Request&, httplib::Response& response) {
    response.headers.erase("Keep-Alive");
    if (is_draining) this_exchange.is_read_whole = false;
    if (!this_exchange.is_read_whole && !response.has_header("Connection"))
      response.set_header("Connection", "close");
  });
}

bool HttpRoutes::answer(Connection& connection) {
  const auto limit = to_nanoseconds(options_.request_timeout);
  connection.deadline = Socket::Deadline::clock::now() + limit;
  connection.allowance = kMostHeadBytes;
  this_exchange = {&connection};
  bool client_closes = false;
  const bool is_sound = process_request(connection, false, client_closes, [](httplib::Request& request) {
    this_exchange.expects_continue = lowercase(request.get_header_value("Expect")) == "100-continue";
    // The library would act on these: compress small replies, cut them, or read the body as a form.
    for (const char* name : {"Expect", "Accept-Encoding", "Content-Type"}) request.headers.erase(name);
    request.ranges.clear();
  });
  connection.deadline = Socket::Deadline::clock::now() + limit;
  return connection.flush() && is_sound && !client_closes && this_exchange.is_read_whole;
}

bool HttpRoutes::answer_by_head(const httplib::Request& request, httplib::Response& response) {
  this_exchange.is_read_whole = !has_body(request);
  const bool is_predict = request.path == "/predict";
  if (request.path != "/health" && !credentials_.admits(request.get_header_value("Authorization"))) {
    if (is_predict) predictor_.count_request("http", Status::unauthorised, {});
    response.set_header("WWW-Authenticate", "Bearer");
    write_reply({Status::unauthorised, kNoToken}, response);
  } else if (!is_predict && request.path != "/health" && request.path != "/metrics") {
    write_reply({Status::not_found, "there are POST /predict, GET /health and GET /metrics"}, response);
  } else if (is_predict ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
    response.set_header("Allow", is_predict ? "POST" : "GET, HEAD");
    write_reply({Status::wrong_method, request.path + (is_predict ? " takes POST" : " takes GET")}, response);
  } else if (is_predict) {
    return false;
  } else if (request.path == "/metrics") {
    response.set_header(kVersionHeader, predictor_.version());
    response.set_content(predictor_.metrics_text(), "text/plain; version=0.0.4; charset=utf-8");
  } else {
    const std::string version = predictor_.version();
    const bool is_serving = !is_draining;
    response.status = static_cast<int>(is_serving ? Status::ok : Status::overloaded);
    response.set_header(kVersionHeader, version);
    response.set_content(fmt::format("{{\"status\": \"{}\", \"model_version\": \"{}\"}}\n",
                                     is_serving ? "ok" : "draining", version),
                         "application/json");
  }
  return true;
}

Reply HttpRoutes::predict(const httplib::Request& request, const httplib::ContentReader& reader) {
  const auto too_large = [&] {
    return Reply{Status::too_large,
                 fmt::format("the body has more than {} bytes, which is the limit serve.max_request_bytes",
                             format_count(options_.max_request_bytes))};
  };
  const std::string length_text = request.get_header_value("Content-Length");
  const bool is_chunked = lowercase(request.get_header_value("Transfer-Encoding")) == "chunked";
  if (request.get_header_value_count("Content-Length") +
              request.get_header_value_count("Transfer-Encoding") !=
          1 ||
      (!is_chunked &&
       (length_text.empty() || length_text.find_first_not_of("0123456789") != std::string::npos))) {
    this_exchange.is_read_whole = false;
    return {Status::no_length, "the request needs one Content-Length, or else chunked Transfer-Encoding"};
  }
  std::int64_t length = is_chunked ? 0 : INT64_MAX;
  std::from_chars(length_text.data(), length_text.data() + length_text.size(), length);
  if (length > options_.max_request_bytes) return too_large();

  Connection& connection = *this_exchange.connection;
  if (constexpr std::string_view kGoOn = "HTTP/1.1 100 Continue\r\n\r\n"; this_exchange.expects_continue) {
    connection.write(kGoOn.data(), kGoOn.size());
    connection.flush();
  }
  // Bytes count as they come, so that clients who only announce large bodies keep nobody out.
  HeldBytes held(predictor_);
  std::string body;
  body.reserve(length + kJsonPadding);
  std::optional<Reply> refusal;
  connection.allowance = kMostHeadBytes;
  const bool is_whole = reader([&](const char* bytes, std::size_t count) {
    const auto size = static_cast<std::int64_t>(count);
    if (std::ssize(body) + size > options_.max_request_bytes) refusal = too_large();
    if (!refusal && !held.add(size)) refusal = {Status::overloaded, kTooManyBytes};
    if (!refusal) body.append(bytes, count);
    connection.allowance = kMostHeadBytes;
    return !refusal;
  });
  if (refusal) return *refusal;
  if (!is_whole && Socket::Deadline::clock::now() >= connection.deadline)
    return {Status::too_slow, "the body did not arrive within serve.request_timeout"};
  if (!is_whole) return {Status::bad_request, "the body ends early, or its encoding is malformed"};
  this_exchange.is_read_whole = true;
  return predictor_.predict([&](RequestRows& rows) { read_json_rows(body, rows); });
}

void HttpRoutes::write_reply(const Reply& reply, httplib::Response& response) const {
  std::string& body = response.body;
  if (reply.status == Status::ok) {
    body.reserve(reply.predictions.size() * 13 + 64);
    body = "{\"predictions\": [";
    std::array<char, 32> digits{};
    for (const float value : reply.predictions) {
      if (body.back() != '[') body += ", ";
      body.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value));
    }
    body += ']';
  } else {
    body = "{\"error\": " + json_string(reply.error);
  }
  if (reply.status != Status::unauthorised) {
    const std::string version = reply.version.empty() ? predictor_.version() : reply.version;
    body += R"(, "model_version": ")" + version + '"';
    response.set_header(kVersionHeader, version);
  }
  body += "}\n";
  response.status = static_cast<int>(reply.status);
  response.set_header("Content-Type", "application/json");
  if (reply.status == Status::overloaded) response.set_header("Retry-After", "1");
}

}  // namespace holdall::detail
