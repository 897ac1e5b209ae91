// Internal: what the gRPC plug-ins share.
#pragma once

#include <grpcpp/grpcpp.h>

#include <string_view>

#include "holdall/rpc/credentials.h"

namespace holdall::detail {

inline std::shared_ptr<grpc::ServerCredentials> server_credentials(const Credentials& credentials) {
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({credentials.key, credentials.certificate});
  return credentials.has_tls() ? grpc::SslServerCredentials(tls) : grpc::InsecureServerCredentials();
}

/// `port` is filled in when the server starts.
inline void listen_with(grpc::ServerBuilder& builder, const std::string& address,
                        const Credentials& credentials, int& port) {
  // Otherwise two servers can share a port unnoticed.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(address, server_credentials(credentials), &port);
}

/// Empty if the client sent none.
inline std::string_view metadata_of(const grpc::ServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace holdall::detail
