// What an RPC back end gives: moving whole messages. Calls, time-outs and RRefs are above it.
// A plug-in needs this header and no library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/rpc/security.h"

namespace holdall::rpc {

/// A job keeps the lowest of its workers' limits.
struct Limits {
  /// For one call's arguments, and for its result.
  std::int64_t message_bytes = std::int64_t{1} << 30;
  /// Lists, tuples and dicts inside each other.
  int nesting = 64;
  /// Values in one message. An array is one.
  std::int64_t items = std::int64_t{1} << 22;
};

/// Times are in seconds.
struct AgentOptions {
  /// The default time limit of a call; 0 means none.
  double rpc_timeout = 60;
  /// Where the workers meet: "env://", "tcp://HOST:PORT" or "file://PATH".
  std::string init_method = "env://";
  /// How many functions run at once, not counting those that wait for a call.
  int num_worker_threads = 16;
  /// How long to wait for all workers to come. If unset, it is `rpc_timeout`, and at least 60.
  std::optional<double> join_timeout;
  /// A worker that shows no sign of life for this long is lost; 0 means never. A job keeps the longest.
  double peer_timeout = 30;
  /// Where the others reach this worker. If empty, it is the address from which it reached rank 0.
  std::string address;
  Limits limits;
  /// For GRPC.
  Security security;
  /// For PROCESS_GROUP: the workers are this group's ranks. Without one, they set up a Gloo group.
  std::optional<distributed::ProcessGroup> group;
  /// For a back end that was registered.
  std::map<std::string, std::string> extra;
};

/// Bytes that live as long as their owner.
struct Message {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// Where an agent hands in what it receives. Any thread may call it, and no method waits for a function.
class Inbox {
 public:
  virtual ~Inbox() = default;

  /// Room for a message, aligned so that its arrays need no copy. Throws ValueError past the size limit.
  virtual Message allocate(std::size_t bytes) = 0;
  /// One peer's messages must come one at a time, in the order in which they were sent.
  virtual void deliver(int peer, Message message) = 0;
  /// Nothing more will come from the peer. Calls to it fail with the reason.
  virtual void lose(int peer, const std::string& reason) = 0;
};

/// Connects one worker to each other one.
class Agent {
 public:
  virtual ~Agent() = default;

  /// Called once, before any `send`. What came earlier must not be dropped.
  virtual void start(std::shared_ptr<Inbox> inbox) = 0;
  /// Any thread may call it, and it should not block. The message is not empty, and the peer is not this
  /// worker.
  virtual void send(int peer, Message message) = 0;
  /// Gives what was sent a moment to leave, and disconnects. A later `send` does nothing.
  virtual void close() = 0;
};

/// Lets workers that are not yet connected find each other. It lasts while `init_backend` runs.
class Store {
 public:
  virtual ~Store() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// The address at which the others can reach this worker.
  virtual std::string own_address() = 0;
  /// Every worker calls it, and gets each one's text of up to 64 KiB.
  virtual std::vector<std::string> all_gather(const std::string& text) = 0;
};

}  // namespace holdall::rpc
