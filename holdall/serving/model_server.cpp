#include "holdall/serving/model_server.h"

#include <sys/resource.h>

#include <future>

#include "holdall/base/fail.h"
#include "holdall/base/number_in.h"
#include "holdall/base/plugin.h"
#include "holdall/base/text.h"
#include "holdall/config/fields.h"
#include "holdall/rpc/grpc/agent_plugin.h"
#include "holdall/rpc/host_and_port.h"
#include "holdall/serving/connection_gate.h"
#include "holdall/serving/http_server.h"
#include "holdall/serving/tls_context.h"

namespace holdall {
namespace {

std::optional<detail::EndpointRequest> parse_endpoint(const std::string& text, const ServeOptions& options,
                                                      const detail::Credentials& credentials) {
  if (text.empty()) return {};
  const std::size_t colon = text.rfind(':');
  detail::EndpointRequest request{
      colon == std::string::npos || colon == 0 ? "127.0.0.1" : text.substr(0, colon), 0, options,
      credentials};
  request.port = detail::number_in<int>(std::string_view(text).substr(colon + 1)).value_or(-1);
  const bool has_brackets =
      request.host.size() > 2 && request.host.starts_with('[') && request.host.ends_with(']');
  if (request.port < 0 || request.port > 65535 ||
      (!has_brackets && request.host.find_first_of(":/") != std::string::npos))
    detail::fail("an address must be HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080, not {}",
                 detail::quote(text));
  if (has_brackets) request.host = request.host.substr(1, request.host.size() - 2);
  detail::check_may_listen(request.host, credentials);
  return request;
}

// Clients never get all of the process's descriptors, as loading a model needs some too.
void share_descriptors(std::optional<detail::EndpointRequest>& http,
                       std::optional<detail::EndpointRequest>& grpc) {
  // Beside serve.max_connections, for health checks, refusals and clients that have yet to ask.
  constexpr rlim_t kSpareConnections = 256;
  rlimit files{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  rlim_t left = files.rlim_cur / 4 * 3;
  if (http) {
    http->most_connections =
        std::min(http->options.max_connections + kSpareConnections, grpc ? left / 2 : left);
    left -= http->most_connections;
  }
  if (grpc) grpc->most_connections = left / detail::kDescriptorsOfGatedConnection;
}

}  // namespace

struct ModelServer::Parts {
  Parts(const std::filesystem::path& folder, const ServeOptions& options, const ServedWith& with)
      : predictor(folder, options, with) {}

  detail::Predictor predictor;
  Endpoints bound;
  std::vector<std::unique_ptr<detail::Endpoint>> endpoints;
  std::once_flag stopping;
};

ModelServer::ModelServer(const std::filesystem::path& folder, const Endpoints& endpoints,
                         const ServeOptions& options, const rpc::Security& security, const ServedWith& with) {
  config::validate(options);
  if (options.max_buffered_bytes < options.max_request_bytes)
    detail::fail("serve.max_buffered_bytes must be at least serve.max_request_bytes");
  if (!(security.tls_authority + security.tls_name).empty())
    detail::fail("tls_authority and tls_name are for RPC; a model server checks no certificates");
  const detail::Credentials credentials = detail::read_credentials(security);
  auto http = parse_endpoint(endpoints.http, options, credentials);
  auto grpc = parse_endpoint(endpoints.grpc, options, credentials);
  if (!http && !grpc) detail::fail("a model server needs an HTTP or a gRPC address");
  share_descriptors(http, grpc);
  // gRPC would find a bad certificate or key only when a client comes.
  if (credentials.has_tls()) detail::make_tls_context(credentials);
  void* const grpc_entry =
      grpc ? detail::plugin_entry("grpc_serving", "holdall_grpc_endpoint_4", detail::kGrpcPackages) : nullptr;
  parts_ = std::make_unique<Parts>(folder, options, with);
  if (http) {
    parts_->endpoints.push_back(detail::serve_http(parts_->predictor, *http));
    parts_->bound.http = detail::host_and_port(http->host, parts_->endpoints.back()->port());
  }
  if (grpc) {
    std::unique_ptr<detail::ConnectionTaker> taker(
        reinterpret_cast<decltype(&holdall_grpc_endpoint_4)>(grpc_entry)(parts_->predictor, *grpc));
    if (!taker) detail::fail<Error>("gRPC's server does not start");
    parts_->endpoints.push_back(detail::listen_for(std::move(taker), *grpc));
    parts_->bound.grpc = detail::host_and_port(grpc->host, parts_->endpoints.back()->port());
  }
}

ModelServer::~ModelServer() { stop(); }

const Endpoints& ModelServer::endpoints() const { return parts_->bound; }

std::string ModelServer::model_version() const { return parts_->predictor.version(); }

bool ModelServer::recommends() const { return parts_->predictor.watcher.current()->recommender.has_value(); }

bool ModelServer::reload() { return parts_->predictor.watcher.reload(); }

void ModelServer::stop() {
  std::call_once(parts_->stopping, [&] {
    std::vector<std::future<void>> draining;
    draining.reserve(parts_->endpoints.size());
    for (auto& endpoint : parts_->endpoints)
      draining.push_back(std::async(std::launch::async, [&] { endpoint.reset(); }));
  });
}

}  // namespace holdall
