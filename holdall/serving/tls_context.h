// Internal: a server's certificate and key, as OpenSSL takes them.
#pragma once

#include <openssl/ssl.h>

#include <memory>

#include "holdall/rpc/credentials.h"

namespace holdall::detail {

using TlsContext = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;

/// Throws ValueError for a bad certificate or key.
TlsContext make_tls_context(const Credentials& credentials);

}  // namespace holdall::detail
