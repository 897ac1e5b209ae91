// Internal: reading one HTTP request, and answering it.
#pragma once

#include "holdall/serving/connection.h"
#include "holdall/serving/predictor.h"

namespace holdall::detail {

/// cpp-httplib parses and writes. Its own listener would tie a pool's thread to each idle connection, and
/// has no limit on a request's time or headers.
class HttpRoutes : private httplib::Server {
 public:
  HttpRoutes(Predictor& predictor, const EndpointRequest& request);

  /// Returns whether the connection can take another request.
  bool answer(Connection& connection);

  std::atomic<bool> is_draining = false;

 private:
  /// False for a request whose body is to be read.
  bool answer_by_head(const httplib::Request& request, httplib::Response& response);
  Reply predict(const httplib::Request& request, const httplib::ContentReader& reader);
  void write_reply(const Reply& reply, httplib::Response& response) const;

  Predictor& predictor_;
  const ServeOptions options_;
  const Credentials credentials_;
};

}  // namespace holdall::detail
