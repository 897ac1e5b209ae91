#include "holdall/distributed/rendezvous/socket.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve_host(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) fail<UnknownHost>("cannot find the host {}: {}", quote(host), gai_strerror(status));
  return {found, freeaddrinfo};
}

int open_socket(const addrinfo& address) {
  return socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

// The address and the port of one end, by getsockname or getpeername.
std::pair<std::string, std::string> end_of(int descriptor, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  auto* const general = reinterpret_cast<sockaddr*>(&address);
  if (get_name(descriptor, general, &length) == 0)
    getnameinfo(general, length, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

}  // namespace

bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string_view::npos);
}

Socket::Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket Socket::listen(const std::string& host, int port) {
  // A machine's own name may stand for 127.0.1.1 there, while the others reach it by another address.
  const bool is_numeric =
      host.find(':') != std::string::npos || host.find_first_not_of("0123456789.") == std::string::npos;
  if (is_loopback(host) || is_numeric) return listen_at(host, port);
  return listen_at(resolve_host(host, port)->ai_family == AF_INET6 ? "::" : "0.0.0.0", port);
}

Socket Socket::listen_at(const std::string& host, int port) {
  const Addresses addresses = resolve_host(host, port);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr && error != EADDRINUSE;
       address = address->ai_next) {
    Socket listener(open_socket(*address));
    const int on = 1;
    setsockopt(listener.descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener.descriptor_, address->ai_addr, address->ai_addrlen) == 0 &&
        ::listen(listener.descriptor_, SOMAXCONN) == 0)
      return listener;
    error = errno;
  }
  throw IoError(fmt::format("cannot listen on {}:{}", printable(host), port), error);
}

Socket Socket::connect(const std::string& host, int port, Deadline deadline) {
  const Addresses addresses = resolve_host(host, port);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket attempt(open_socket(*address));
    const int descriptor = attempt.descriptor_;
    error = ::connect(descriptor, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    socklen_t length = sizeof error;
    // An address that swallows packets must leave time for the next.
    const auto now = Deadline::clock::now();
    const Deadline limit = address->ai_next == nullptr ? deadline : now + (deadline - now) / 2;
    if (error == EINPROGRESS) error = attempt.is_ready(POLLOUT, limit) ? 0 : ETIMEDOUT;
    if (error == 0) getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &length);
    // With no listener, a socket can be given the very port that it asks for, and connect to itself.
    if (error == 0 && end_of(descriptor, getsockname) == end_of(descriptor, getpeername))
      error = ECONNREFUSED;
    if (error == 0) return attempt;
  }
  throw PeerError(std::strerror(error));
}

bool Socket::is_ready(short events, Deadline deadline) const {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now()).count();
    pollfd wanted{descriptor_, events, 0};
    if (poll(&wanted, 1, static_cast<int>(std::clamp<std::int64_t>(left, 0, 100))) > 0) return true;
    if (left <= 0) return false;
    pause_for({});
  }
}

std::optional<Socket> Socket::accept(Deadline deadline) const {
  while (is_ready(POLLIN, deadline)) {
    const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted >= 0) return Socket(accepted);
    if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
      throw IoError("cannot accept a connection", errno);
  }
  return {};
}

void Socket::write(std::string_view text, Deadline deadline) const {
  const std::uint64_t length = text.size();
  const std::string framed =
      std::string(reinterpret_cast<const char*>(&length), sizeof length) + std::string(text);
  for (std::string_view rest = framed; !rest.empty();) {
    if (!is_ready(POLLOUT, deadline)) throw TimeoutError("it does not read");
    const ssize_t sent = send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) throw PeerError(std::strerror(errno));
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

void Socket::read_bytes(char* bytes, std::size_t count, Deadline deadline) const {
  for (std::size_t done = 0; done < count;) {
    if (!is_ready(POLLIN, deadline)) throw TimeoutError("it does not answer");
    const ssize_t got = recv(descriptor_, bytes + done, count - done, 0);
    if (got == 0) throw PeerError("it closed the connection");
    if (got < 0 && errno != EAGAIN && errno != EINTR) throw PeerError(std::strerror(errno));
    done += std::max<ssize_t>(got, 0);
  }
}

std::string Socket::read(std::size_t max_bytes, Deadline deadline) const {
  std::uint64_t length = 0;
  read_bytes(reinterpret_cast<char*>(&length), sizeof length, deadline);
  if (length > max_bytes) throw PeerError("it is not a Holdall rank");
  std::string text(length, '\0');
  read_bytes(text.data(), length, deadline);
  return text;
}

bool Socket::has_text(std::size_t max_bytes) const {
  std::uint64_t length = 0;
  std::string bytes(sizeof length + max_bytes, '\0');
  const ssize_t got = recv(descriptor_, bytes.data(), bytes.size(), MSG_PEEK);
  if (got <= 0) return got == 0 || (errno != EAGAIN && errno != EINTR);
  if (std::cmp_less(got, sizeof length)) return false;
  std::memcpy(&length, bytes.data(), sizeof length);
  return length > max_bytes || got - sizeof length >= length;
}

std::string Socket::own_address() const { return end_of(descriptor_, getsockname).first; }

int Socket::own_port() const { return std::stoi(end_of(descriptor_, getsockname).second); }

}  // namespace holdall::detail
