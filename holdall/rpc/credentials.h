// Internal: the secrets that a Security names. Plug-ins use the inline part.
#pragma once

#include <string>
#include <string_view>

#include "holdall/distributed/rendezvous/rendezvous.h"
#include "holdall/rpc/security.h"

namespace holdall::detail {

struct Credentials {
  /// Whether a request with this Authorization header may go on. Its time tells nothing about the token.
  bool admits(std::string_view authorization) const {
    if (token.empty()) return true;
    constexpr std::string_view kScheme = "bearer";
    if (authorization.size() <= kScheme.size() || authorization[kScheme.size()] != ' ') return false;
    const std::string_view shown = authorization.substr(kScheme.size() + 1);
    std::size_t difference = shown.size() ^ token.size();
    for (std::size_t at = 0; at < kScheme.size(); ++at) difference |= (authorization[at] | ' ') ^ kScheme[at];
    for (std::size_t at = 0; at < shown.size(); ++at) difference |= shown[at] ^ token[at % token.size()];
    return difference == 0;
  }
  bool has_tls() const { return !certificate.empty(); }

  std::string token;
  /// PEM texts.
  std::string certificate;
  std::string key;
  std::string authority;
  std::string tls_name;
};

/// Empty if there is none.
std::string read_token(const rpc::Security& security);
Credentials read_credentials(const rpc::Security& security);

/// Throws ValueError if listening on `host` needs a token and there is none.
void check_may_listen(const std::string& host, const Credentials& credentials);

}  // namespace holdall::detail
