// Internal: one client's bytes, plain or through TLS, within limits of time and size.
#pragma once

#include <httplib.h>
#include <openssl/ssl.h>

#include <memory>

#include "holdall/distributed/socket.h"
#include "holdall/rpc/credentials.h"

namespace holdall::detail {

using TlsContext = std::shared_ptr<SSL_CTX>;

/// Null without a certificate. Throws ValueError for a bad one.
TlsContext make_tls_context(const Credentials& credentials);

class Connection final : public httplib::Stream {
 public:
  Connection(Socket socket, const TlsContext& tls);

  /// False if nothing came by then. It may be the end of the connection that came.
  bool await_bytes(Socket::Deadline until) const;
  /// Writes wait in a buffer for this, so that a reply leaves as one packet.
  bool flush();
  /// Reads and drops what the client still sends, for a moment. To close at once could destroy the reply.
  void linger();
  /// Any thread may call it.
  void cut() const;

  ssize_t read(char* bytes, std::size_t count) override;
  ssize_t write(const char* bytes, std::size_t count) override;
  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return socket_.descriptor(); }

  /// Reads and writes fail after this.
  Socket::Deadline deadline;
  /// Reads fail once they have used this up.
  std::int64_t allowance = 0;

 private:
  /// Returns how many bytes moved, and 0 or less if none will.
  ssize_t transfer(bool is_write, char* bytes, std::size_t count);

  Socket socket_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_{nullptr, SSL_free};
  std::string input_ = std::string(std::size_t{32} << 10, '\0');
  std::string_view unread_;
  std::string output_;
};

}  // namespace holdall::detail
