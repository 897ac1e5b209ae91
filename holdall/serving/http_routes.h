// Internal: what the server answers to each HTTP request.
#pragma once

#include <functional>
#include <optional>

#include "holdall/serving/http_messages.h"
#include "holdall/serving/predictor.h"

namespace holdall::detail {

/// A request from its head to the last byte of its reply.
struct HttpExchange {
  explicit HttpExchange(Predictor& predictor) : held(predictor) {}

  HttpHead head;
  std::string body;
  /// For the body, and later for the reply.
  HeldBytes held;
  std::chrono::steady_clock::time_point start;
};

class HttpRoutes {
 public:
  HttpRoutes(Predictor& predictor, const EndpointRequest& request)
      : predictor_(predictor),
        max_request_bytes_(request.options.max_request_bytes),
        credentials_(request.credentials) {}

  /// Nothing for a request whose body is to be read, and given to `predict`.
  std::optional<HttpReply> answer_by_head(const HttpHead& head, bool is_draining) const;
  /// The exchange is not the caller's again until `done` is called, which may be on another thread.
  /// `is_alone` says that the caller has nobody else to attend to, and so has time for a small request
  /// itself.
  void predict(HttpExchange& exchange, bool is_alone, std::function<void(HttpReply)> done) const;
  HttpReply refuse(const HttpHead& head, Status status, const std::string& error) const;

 private:
  class JsonRequest;

  HttpReply json_reply(const Reply& reply) const;

  Predictor& predictor_;
  const std::int64_t max_request_bytes_;
  const Credentials credentials_;
};

}  // namespace holdall::detail
