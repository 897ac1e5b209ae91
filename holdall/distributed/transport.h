// What a back end gives to process groups: moving bytes. Matching, checks and generic collectives
// are above it.
// A plug-in needs this header and no library.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace holdall::distributed {

/// One send or receive. Once it is destroyed, the engine must leave its bytes alone.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Blocks until it is complete. Throws if it fails or is interrupted, or when the limit passes.
  virtual void wait(std::chrono::milliseconds limit) = 0;
  /// Ends another thread's `wait` for a receive, if the engine can.
  virtual void interrupt() {}
  /// Only for a polled transport: makes progress, and tells whether it is complete.
  virtual bool test() { return false; }
};

enum class Lane : std::uint8_t { frames, bulk };

/// A connection from this rank to each other one. Sends and receives with one peer and lane pair up in
/// order, and a receive may be longer than its send. None is empty or longer than 1 GiB. Unless it is polled,
/// a frame must not overtake an earlier bulk send whose receive was posted, as on one socket.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Whether transfers move only inside `test`. If so, no two calls overlap. If not, each peer gets a
  /// thread that waits for its frames beside the other calls.
  virtual bool is_polled() const { return false; }

  /// Neither blocks.
  virtual std::unique_ptr<Transfer> send(int peer, Lane lane, std::span<const std::byte> bytes) = 0;
  virtual std::unique_ptr<Transfer> receive(int peer, Lane lane, std::span<std::byte> bytes) = 0;

  /// The job has failed, so nothing may wait for other ranks from now on.
  virtual void abandon() {}
  /// No transfer starts after this.
  virtual void close() {}
};

/// Lets ranks that are not yet connected find each other.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  /// The numeric address at which the other ranks can reach this one.
  virtual std::string own_address() = 0;
  /// Sends one text to each rank, and returns what each sent to this one.
  virtual std::vector<std::string> exchange(const std::vector<std::string>& texts) = 0;
};

struct BackendRequest {
  /// Both are -1 if neither the caller nor a launcher gave them.
  int rank = -1;
  int size = -1;
  std::chrono::milliseconds timeout{};
  std::string init_method;
  /// Meets the other ranks at `init_method`, for an engine that cannot find them by itself.
  std::function<std::unique_ptr<Rendezvous>()> meet;
  /// The job carries RPC: a message may come at any time, and should not wait for a busy core.
  bool serves_calls = false;
};

using BackendFactory = std::function<std::unique_ptr<Transport>(const BackendRequest&)>;

}  // namespace holdall::distributed
