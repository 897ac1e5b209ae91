#include <fmt/core.h>
#include <sys/resource.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/serving/model_server.h"

namespace holdall::cli {
namespace {

void announce(const ModelServer& server, bool has_tls, bool json) {
  const auto& [http, grpc] = server.endpoints();
  if (json) {
    Json result = {{"model_version", server.model_version()}};
    if (!http.empty()) result["http"] = http;
    if (!grpc.empty()) result["grpc"] = grpc;
    print(result.dump() + '\n');
  } else {
    if (!http.empty())
      print(fmt::format("serving the model {} at http{}://{}/{}\n", server.model_version(),
                        has_tls ? "s" : "", http, server.recommends() ? "recommend" : "predict"));
    if (!grpc.empty())
      print(fmt::format("serving the model {} over gRPC at {}\n", server.model_version(), grpc));
  }
}

void run_serve(Invocation& invocation) {
  Endpoints endpoints;
  for (const auto& [flag, address] : {std::pair("--http", &endpoints.http), {"--grpc", &endpoints.grpc}}) {
    if (!invocation.has(flag)) continue;
    *address = invocation.one(flag);
    if (address->empty()) detail::fail("{} needs HOST:PORT", flag);
  }
  if (endpoints.http.empty() && endpoints.grpc.empty()) endpoints.http = "127.0.0.1:8080";
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // Blocked before any thread starts, they come to this one alone.
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  const detail::ProgramSettings& settings = invocation.config.values();
  ServedWith with{.join = invocation.joins(), .search = settings.search};
  if (invocation.has("--ranker")) with.ranker = invocation.one("--ranker");
  ModelServer server(invocation.one("MODEL"), endpoints, settings.serve, settings.security, with);
  announce(server, !settings.security.tls_certificate.empty(), invocation.has("--json"));
  for (int number = 0; sigwait(&signals, &number) == 0 && number == SIGHUP;) server.reload();
  log(LogLevel::info, "answering the requests in progress, and then stopping");
  // A second signal ends it at once.
  sigdelset(&signals, SIGHUP);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  server.stop();
}

}  // namespace

Command serve_command() {
  return {
      "serve",
      "Answer requests for lists or predictions over HTTP and gRPC",
      "  holdall serve run\n"
      "  curl localhost:8080/recommend -d '{\"user\": 7, \"k\": 10}'\n"
      "  curl localhost:8080/predict -d '{\"rows\": [{\"user\": 7, \"item\": \"a\"}]}'\n"
      "  holdall serve run --http 0.0.0.0:8080 --grpc 0.0.0.0:8081 --set security.token_file=token",
      {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`; replace it to swap the model"},
       {"--http", Arity::optional, "HOST:PORT",
        "Where to answer JSON (default without --grpc: 127.0.0.1:8080)"},
       {"--grpc", Arity::optional, "HOST:PORT", "Where to answer gRPC"},
       {"--ranker", Arity::optional, "MODEL", "Reorder a recommender's best items by this click model"},
       replacing_join_argument()},
      {"serve", "search", "security"},
      run_serve};
}

}  // namespace holdall::cli
