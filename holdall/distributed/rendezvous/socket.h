// Internal: TCP with a deadline on every wait.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "holdall/base/error.h"

namespace holdall::detail {

/// The name may yet appear.
class UnknownHost : public ValueError {
 public:
  using ValueError::ValueError;
};

class Socket {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// Listens on `host` if it is loopback or numeric, and otherwise on all addresses. Port 0 takes a free one.
  static Socket listen(const std::string& host, int port);
  /// Listens on the address of `host` alone.
  static Socket listen_at(const std::string& host, int port);
  /// Looks the host up, and tries each of its addresses once. Throws UnknownHost or PeerError.
  static Socket connect(const std::string& host, int port, Deadline deadline);

  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  std::optional<Socket> accept(Deadline deadline) const;
  /// These send and receive whole texts. They throw TimeoutError, or PeerError if the other side is gone or
  /// sends more than `max_bytes`.
  void write(std::string_view text, Deadline deadline) const;
  std::string read(std::size_t max_bytes, Deadline deadline) const;
  /// Whether `read` would return or throw at once.
  bool has_text(std::size_t max_bytes) const;

  /// For other protocols. The descriptor does not block, and `events` are poll's.
  int descriptor() const { return descriptor_; }
  bool is_ready(short events, Deadline deadline) const;

  /// The numeric address and the port of this end.
  std::string own_address() const;
  int own_port() const;

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  void read_bytes(char* bytes, std::size_t count, Deadline deadline) const;

  int descriptor_;
};

bool is_loopback(std::string_view host);

}  // namespace holdall::detail
