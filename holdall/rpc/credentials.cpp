#include "holdall/rpc/credentials.h"

#include <algorithm>
#include <cstdlib>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/fields.h"
#include "holdall/distributed/rendezvous/socket.h"
#include "holdall/io/file.h"

namespace holdall {
namespace {

std::string read_pem(const std::string& path, std::string_view kind) {
  std::string text = detail::read_text(path, 1 << 20);
  if (text.find(fmt::format("{}-----", kind)) == std::string::npos)
    detail::fail("{} is not a PEM file with a {}", detail::display(path), detail::lowercase(kind));
  return text;
}

}  // namespace

std::string detail::read_token(const rpc::Security& security) {
  if (!security.token.empty() && !security.token_file.empty())
    detail::fail("give a token or a token file, not both");
  if (!security.token.empty()) return security.token;
  if (security.token_file.empty()) return token_from_environment();
  std::string text = detail::read_text(security.token_file, 4096);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.empty()) detail::fail("the token file {} is empty", detail::display(security.token_file));
  return text;
}

void rpc::describe(config::Fields& fields, Security& security) {
  fields
      .add("token_file", security.token_file, "A file with the shared token; if empty, HOLDALL_TOKEN has it")
      .unsaved();
  fields.add("tls_certificate", security.tls_certificate, "A PEM certificate, which turns TLS on").unsaved();
  fields.add("tls_key", security.tls_key, "The certificate's PEM key").unsaved();
  fields
      .add("tls_authority", security.tls_authority,
           "What signed other workers' certificates; one's own if empty")
      .unsaved();
  fields.add("tls_name", security.tls_name, "The name in other workers' certificates; their address if empty")
      .unsaved();
}

detail::Credentials detail::read_credentials(const rpc::Security& security) {
  Credentials credentials{.token = read_token(security), .tls_name = security.tls_name};
  if (credentials.token.size() > 1024 ||
      !std::ranges::all_of(credentials.token, [](char letter) { return letter > ' ' && letter <= '~'; }))
    fail("the token must be at most 1,024 printable ASCII characters, with no space");
  if ((security.tls_certificate + security.tls_key + security.tls_authority + security.tls_name).empty())
    return credentials;
  if (security.tls_certificate.empty() || security.tls_key.empty())
    fail("TLS needs both tls_certificate and tls_key");
  credentials.certificate = read_pem(security.tls_certificate, "CERTIFICATE");
  credentials.key = read_pem(security.tls_key, "PRIVATE KEY");
  credentials.authority = security.tls_authority.empty() ? credentials.certificate
                                                         : read_pem(security.tls_authority, "CERTIFICATE");
  return credentials;
}

void detail::check_may_listen(const std::string& host, const Credentials& credentials) {
  if (credentials.token.empty() && !is_loopback(host))
    fail("other machines can reach {}, so listening there needs a shared token; set {}, or give a token file",
         quote(host), kTokenVariable);
}

}  // namespace holdall
