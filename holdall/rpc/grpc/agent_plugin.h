// Internal: what the plug-in of BackendType.GRPC exports.
#pragma once

#include "holdall/rpc/agent.h"
#include "holdall/rpc/credentials.h"

namespace holdall::detail {

inline constexpr std::string_view kGrpcPackages = "libgrpc++-dev, libprotobuf-dev and protobuf-compiler-grpc";

struct GrpcAgentRequest {
  /// Where to listen.
  std::string host;
  /// Seconds for connecting.
  double timeout = 0;
  Credentials credentials;
};

}  // namespace holdall::detail

/// It throws std::runtime_error on all workers or none. The number rises with any change to its headers.
extern "C" [[gnu::visibility("default")]] holdall::rpc::Agent* holdall_grpc_agent_1(
    holdall::rpc::Store& store, const holdall::detail::GrpcAgentRequest& request);
