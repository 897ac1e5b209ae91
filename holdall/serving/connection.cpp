#include "holdall/serving/connection.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>

#include <utility>

#include "holdall/base/fail.h"

namespace holdall::detail {

TlsContext make_tls_context(const Credentials& credentials) {
  if (!credentials.has_tls()) return nullptr;
  const TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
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

Connection::Connection(Socket socket, const TlsContext& tls) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.descriptor(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (!tls) return;
  tls_.reset(SSL_new(tls.get()));
  if (!tls_ || SSL_set_fd(tls_.get(), socket_.descriptor()) != 1) throw std::bad_alloc();
  SSL_set_accept_state(tls_.get());
}

bool Connection::await_bytes(Socket::Deadline until) const {
  return !unread_.empty() || (tls_ && SSL_has_pending(tls_.get()) == 1) || socket_.is_ready(POLLIN, until);
}

ssize_t Connection::transfer(bool is_write, char* bytes, std::size_t count) {
  const int descriptor = socket_.descriptor();
  const int most = static_cast<int>(std::min<std::size_t>(count, 1 << 20));
  while (Socket::Deadline::clock::now() < deadline) {
    bool awaits_room = is_write;
    if (tls_) {
      ERR_clear_error();
      const int moved = is_write ? SSL_write(tls_.get(), bytes, most) : SSL_read(tls_.get(), bytes, most);
      const int error = SSL_get_error(tls_.get(), moved);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return moved;
      awaits_room = error == SSL_ERROR_WANT_WRITE;
    } else {
      const ssize_t moved =
          is_write ? send(descriptor, bytes, most, MSG_NOSIGNAL) : recv(descriptor, bytes, most, 0);
      if (moved >= 0 || (errno != EAGAIN && errno != EINTR)) return moved;
    }
    socket_.is_ready(awaits_room ? POLLOUT : POLLIN, deadline);
  }
  return -1;
}

ssize_t Connection::read(char* bytes, std::size_t count) {
  if (allowance <= 0) return -1;
  if (unread_.empty()) {
    const ssize_t got = transfer(false, input_.data(), input_.size());
    if (got <= 0) return got;
    unread_ = std::string_view(input_).substr(0, got);
  }
  const auto copied = static_cast<ssize_t>(unread_.copy(bytes, count));
  unread_.remove_prefix(copied);
  allowance -= copied;
  return copied;
}

ssize_t Connection::write(const char* bytes, std::size_t count) {
  output_.append(bytes, count);
  return static_cast<ssize_t>(count);
}

bool Connection::flush() {
  std::string text = std::exchange(output_, {});
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t sent = transfer(true, &text[done], text.size() - done);
    if (sent <= 0) return false;
    done += sent;
  }
  return true;
}

void Connection::linger() {
  if (tls_ && SSL_is_init_finished(tls_.get()) == 1) SSL_shutdown(tls_.get());
  shutdown(socket_.descriptor(), SHUT_WR);
  tls_.reset();
  deadline = Socket::Deadline::clock::now() + std::chrono::seconds(1);
  while (transfer(false, input_.data(), input_.size()) > 0) continue;
}

void Connection::cut() const { shutdown(socket_.descriptor(), SHUT_RDWR); }

}  // namespace holdall::detail
