#pragma once

#include <string>

namespace holdall::config {
class Fields;
}

namespace holdall::rpc {

/// Who may connect over gRPC or HTTP. Any address but loopback needs a token.
struct Security {
  /// The shared secret. If empty, it comes from `token_file`, or else from the variable HOLDALL_TOKEN.
  /// It is no config key, so that it is never printed or saved.
  std::string token;
  std::string token_file;
  /// PEM files. With these two, connections use TLS.
  std::string tls_certificate;
  std::string tls_key;
  /// For RPC: the PEM file by which other workers' certificates are checked; `tls_certificate` if empty.
  std::string tls_authority;
  /// For RPC: the name that their certificates must hold; their address if empty.
  std::string tls_name;

  bool operator==(const Security&) const = default;
};

void describe(config::Fields& fields, Security& security);

}  // namespace holdall::rpc
