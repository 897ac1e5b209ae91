// Internal: sends, receives and collectives that are in progress.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

/// The tag of the messages that Holdall sends for its own ends. Users' tags are not negative.
inline constexpr std::int64_t kInternalTag = -1;

struct Message {
  bool is_send = false;
  /// A global rank.
  int peer = 0;
  distributed::DataType dtype = distributed::DataType::uint8;
  std::span<std::byte> bytes;
  /// If set, a receive takes any size, into this.
  Scratch<std::byte>* growing = nullptr;
};

/// Work that blocks. The tasks of one context run on a background thread, in the order in which they started.
struct BlockingTask {
  /// Compares this rank's call with the others', and touches none of the caller's arrays. If it throws
  /// ValueError or PeerError, only the operation fails.
  std::function<void()> agree;
  /// Moves the arrays, if it is set. If it throws, the job fails.
  std::function<void()> run;
};

/// It has either messages or a task.
struct Operation {
  static constexpr std::uint32_t kPending = 0;
  static constexpr std::uint32_t kAwaited = 1;
  static constexpr std::uint32_t kDone = 2;

  bool is_done() const { return state == kDone; }

  /// Keeps the groups' operations apart.
  std::uint64_t context = 0;
  std::int64_t tag = 0;
  /// The group's global ranks. A task that has them needs all of them.
  std::shared_ptr<const std::vector<int>> members;
  /// The operation as a user would know it.
  std::function<std::string()> describe;
  /// Nobody waits for it, and it is meant to fail.
  bool is_refusal = false;
  std::vector<Message> messages;
  /// Makes a receive persistent. It runs without the lock after each message, and tells whether to go on.
  std::function<bool()> on_message;
  BlockingTask task;
  /// Other operations whose work its task does too. They are not started, and complete with it.
  std::vector<std::shared_ptr<Operation>> companions;
  /// If set, it gives the operation's own error, if any, after a task that has succeeded.
  std::function<std::exception_ptr()> outcome;
  /// Owns the buffers until it is done.
  std::shared_ptr<const void> keep;

  std::atomic<std::uint32_t> state = kPending;
  /// These two may be read once it is done.
  std::exception_ptr error;
  int source = kAnyPeer;

  // The progress engine's own.
  std::uint64_t number = 0;
  std::size_t unfinished = 0;
  bool is_task = false;
  /// How many tasks of its context started before it.
  std::uint64_t position = 0;
  /// A thread is using its buffers without the lock, and will complete it.
  bool is_running = false;
};

using OperationPointer = std::shared_ptr<Operation>;

}  // namespace holdall::detail
