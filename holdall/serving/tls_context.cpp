#include "holdall/serving/tls_context.h"

#include <openssl/err.h>

#include "holdall/base/fail.h"

namespace holdall::detail {

TlsContext make_tls_context(const Credentials& credentials) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  const auto reader = [](const std::string& pem) {
    return std::shared_ptr<BIO>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  };
  const auto chain = reader(credentials.certificate);
  const auto next_certificate = [&] {
    return std::shared_ptr<X509>(PEM_read_bio_X509(chain.get(), nullptr, nullptr, nullptr), X509_free);
  };
  const auto own = next_certificate();
  if (!context || !own || SSL_CTX_use_certificate(context.get(), own.get()) != 1)
    fail("the TLS certificate cannot be read");
  while (const auto signer = next_certificate()) SSL_CTX_add1_chain_cert(context.get(), signer.get());
  const auto no_password = [](char*, int, int, void*) { return 0; };
  const std::shared_ptr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(reader(credentials.key).get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  if (!key) fail("the TLS key cannot be read; it must have no password");
  if (SSL_CTX_use_PrivateKey(context.get(), key.get()) != 1 || SSL_CTX_check_private_key(context.get()) != 1)
    fail("the TLS key does not belong to the certificate");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  ERR_clear_error();
  return context;
}

}  // namespace holdall::detail
