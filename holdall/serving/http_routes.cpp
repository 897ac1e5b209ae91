#include "holdall/serving/http_routes.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <span>
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"
#include "holdall/serving/gzipped_body.h"
#include "holdall/serving/json_rows.h"
#include "holdall/serving/list_requests.h"

namespace holdall::detail {
namespace {

constexpr const char* kVersionHeader = "Holdall-Model-Version";
// A smaller reply is part of what any connection costs.
constexpr std::int64_t kLeastCountedReply = std::int64_t{16} << 10;

std::optional<Route> route_of(const HttpHead& head) {
  if (head.path == "/predict") return Route::predict;
  if (head.path == "/recommend") return Route::recommend;
  if (head.path == "/similar") return Route::similar;
  return {};
}

bool is_compressed(const HttpHead& head) {
  return head.content_encoding == "gzip" || head.content_encoding == "x-gzip" ||
         head.content_encoding == "deflate";
}

HttpReply with_header(HttpReply reply, const char* name, const char* value) {
  reply.headers.emplace_back(name, value);
  return reply;
}

// Every `stride`-th of the values, from `first` on.
void append_array(std::span<const float> values, std::size_t first, std::size_t stride, std::string& body) {
  body += '[';
  std::array<char, 32> digits{};
  for (std::size_t place = first; place < values.size(); place += stride) {
    if (place != first) body += ", ";
    body.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), values[place]));
  }
  body += ']';
}

}  // namespace

class HttpRoutes::JsonRequest final : public PendingRequest {
 public:
  JsonRequest(const HttpRoutes& routes, HttpExchange& exchange, std::function<void(HttpReply)> done)
      : routes_(routes), exchange_(exchange), done_(std::move(done)) {
    exchange_.body.reserve(exchange_.body.size() + kJsonPadding);
  }

  std::int64_t bytes() const override { return exchange_.held.bytes(); }
  Route route() const override { return route_of(exchange_.head).value_or(Route::predict); }

  void read(RequestRows& rows) override {
    std::string body = take_body(rows.memory);
    body.reserve(body.size() + kJsonPadding);
    read_json_rows(body, rows);
    exchange_.held.release();
  }

  std::size_t divisible_bytes() const override {
    return is_compressed(exchange_.head) ? 0 : exchange_.body.size();
  }
  void read_part(RequestRows& rows, RequestPart part) const override {
    read_json_rows(exchange_.body, rows, part);
  }

  ListQuery read_query(WorkingMemory& memory, std::size_t most_ids) override {
    std::string body = take_body(memory);
    memory.add(body.size() * kGrowthOfListRequest);
    return read_json_query(body, route(), most_ids);
  }

  void answer(Reply reply) override {
    std::string().swap(exchange_.body);
    exchange_.held.release();
    HttpReply written = routes_.json_reply(reply);
    if (std::ssize(written.body) >= kLeastCountedReply && !exchange_.held.add(std::ssize(written.body)))
      written = routes_.json_reply({Status::overloaded, kTooManyBytes});
    routes_.predictor_.count_request("http", written.status, exchange_.start);
    done_(std::move(written));
  }

 private:
  std::string take_body(WorkingMemory& memory) {
    std::string body = std::move(exchange_.body);
    if (is_compressed(exchange_.head)) body = inflate_body(body, routes_.max_request_bytes_, memory);
    return body;
  }

  const HttpRoutes& routes_;
  HttpExchange& exchange_;
  std::function<void(HttpReply)> done_;
};

std::optional<HttpReply> HttpRoutes::answer_by_head(const HttpHead& head, bool is_draining) const {
  const bool takes_body = route_of(head).has_value();
  if (head.path != "/health" && !credentials_.admits(head.authorization))
    return with_header(refuse(head, Status::unauthorised, kNoToken), "WWW-Authenticate", "Bearer");
  if (!takes_body && head.path != "/health" && head.path != "/metrics")
    return json_reply(
        {Status::not_found,
         "there are POST /predict, POST /recommend, POST /similar, GET /health and GET /metrics"});
  if (takes_body ? head.method != "POST" : head.method != "GET" && head.method != "HEAD") {
    return with_header(
        json_reply({Status::wrong_method, head.path + (takes_body ? " takes POST" : " takes GET")}), "Allow",
        takes_body ? "POST" : "GET, HEAD");
  }
  if (takes_body) {
    if (!head.has_length) return refuse(head, Status::no_length, kNoLength);
    if (head.content_encoding.empty() || head.content_encoding == "identity" || is_compressed(head))
      return {};
    return refuse(
        head, Status::wrong_encoding,
        fmt::format("Content-Encoding may be gzip or deflate, not {}", quote(head.content_encoding)));
  }
  const std::string version = predictor_.version();
  if (head.path == "/metrics") {
    return HttpReply{
        Status::ok,
        {{kVersionHeader, version}, {"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
        predictor_.metrics_text()};
  }
  return HttpReply{is_draining ? Status::overloaded : Status::ok,
                   {{kVersionHeader, version}, {"Content-Type", "application/json"}},
                   fmt::format("{{\"status\": \"{}\", \"model_version\": \"{}\"}}\n",
                               is_draining ? "draining" : "ok", version)};
}

void HttpRoutes::predict(HttpExchange& exchange, bool is_alone, std::function<void(HttpReply)> done) const {
  const bool is_small = std::ssize(exchange.body) <= kSmallRequestBytes && !is_compressed(exchange.head);
  predictor_.predict(std::make_unique<JsonRequest>(*this, exchange, std::move(done)), is_alone && is_small);
}

HttpReply HttpRoutes::refuse(const HttpHead& head, Status status, const std::string& error) const {
  if (route_of(head)) predictor_.count_request("http", status, {});
  return json_reply({status, error});
}

HttpReply HttpRoutes::json_reply(const Reply& reply) const {
  HttpReply written{reply.status, {{"Content-Type", "application/json"}}};
  std::string& body = written.body;
  if (reply.status == Status::ok) {
    body.reserve(reply.predictions.size() * 13 + 64);
    body = reply.items ? "{\"scores\": " : "{\"predictions\": ";
    for (std::size_t label = 0; label < reply.labels.size(); ++label) {
      body += (label == 0 ? "{" : ", ") + json_string(reply.labels[label]) + ": ";
      append_array(reply.predictions, label, reply.labels.size(), body);
    }
    reply.labels.empty() ? append_array(reply.predictions, 0, 1, body) : body.push_back('}');
    if (reply.items) {
      std::vector<std::string> items;
      std::ranges::transform(*reply.items, std::back_inserter(items), json_string);
      body.insert(1, fmt::format(R"("items": [{}], )", fmt::join(items, ", ")));
      body += fmt::format(R"(, "popular": {}, "unknown_items": {})", reply.is_popular, reply.unknown_items);
    }
  } else {
    body = "{\"error\": " + json_string(reply.error);
  }
  if (reply.status != Status::unauthorised) {
    const std::string version = reply.version.empty() ? predictor_.version() : reply.version;
    body += R"(, "model_version": ")" + version + '"';
    written.headers.emplace_back(kVersionHeader, version);
  }
  body += "}\n";
  if (reply.status == Status::overloaded) written.headers.emplace_back("Retry-After", "1");
  return written;
}

}  // namespace holdall::detail
