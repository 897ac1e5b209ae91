// A trained model behind HTTP and gRPC. See docs/serving.md.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "holdall/model/recommender.h"
#include "holdall/model/serve_options.h"
#include "holdall/rpc/security.h"

namespace holdall {

/// Each is "HOST:PORT", a port alone for loopback, or empty for none. Port 0 takes a free one.
struct Endpoints {
  std::string http;
  std::string grpc;
};

/// What is loaded with the model, again at each swap.
struct ServedWith {
  /// A click model's folder, which is watched too. It reorders a recommender's lists.
  std::optional<std::filesystem::path> ranker;
  /// Each replaces one of the model's side files.
  std::vector<JoinFile> join;
  SearchSettings search;
};

/// It answers on threads of its own, and swaps in a new model when the folder is replaced.
class ModelServer {
 public:
  /// Returns once it listens. Any host but loopback needs a token.
  ModelServer(const std::filesystem::path& folder, const Endpoints& endpoints,
              const ServeOptions& options = {}, const rpc::Security& security = {},
              const ServedWith& with = {});
  ~ModelServer();
  ModelServer(const ModelServer&) = delete;
  ModelServer& operator=(const ModelServer&) = delete;

  /// With the ports that it got.
  const Endpoints& endpoints() const;
  /// The checksum of the model in use, which each reply names.
  std::string model_version() const;
  bool recommends() const;

  /// Loads the folder now. If that fails it logs why, keeps the model that it has, and returns false.
  bool reload();
  /// Takes no more connections, and answers the requests that it has. The destructor calls it.
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace holdall
