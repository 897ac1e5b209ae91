// Internal: a send, a receive or a collective, as rounds of messages.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/distributed/array.h"

namespace holdall::detail {

inline constexpr int kAnyPeer = -1;
/// A collective's rounds have consecutive tags.
inline constexpr std::int64_t kTagsPerCollective = 4;
/// Above every tag of a user.
inline constexpr std::int64_t kFirstGpuTag = std::int64_t{1} << 32;

struct Message {
  bool is_send = false;
  /// A global rank.
  int peer = 0;
  distributed::DataType dtype = distributed::DataType::uint8;
  std::span<std::byte> bytes;
  /// If set, a receive takes any size, into this.
  Scratch<std::byte>* growing = nullptr;
  /// If set, a receive leaves the sender's note here.
  std::uint64_t* note = nullptr;
  bool is_finished = false;
};

using Round = std::vector<Message>;

struct Operation {
  static constexpr std::uint32_t kPending = 0;
  static constexpr std::uint32_t kAwaited = 1;
  static constexpr std::uint32_t kDone = 2;

  bool is_done() const { return state == kDone; }
  bool is_collective() const { return !signature.empty(); }

  /// Keeps the groups' messages apart.
  std::uint64_t context = 0;
  /// Below 0 for a collective.
  std::int64_t tag = 0;
  /// The group's global ranks.
  std::shared_ptr<const std::vector<int>> members;
  /// What all ranks of a collective must agree on.
  std::string signature;
  /// For a send or a receive.
  std::function<std::string()> describe;
  /// Nobody waits for it, and it is meant to fail.
  bool is_refusal = false;
  /// A number that goes with each message.
  std::uint64_t note = 0;
  Round round;
  /// Each runs without the engine's lock once the round before it is finished, and gives the next one.
  std::deque<std::function<Round()>> steps;
  /// A standing receive: its one step runs after every round, until it gives an empty one.
  bool repeats = false;
  /// Owns the buffers until it is done.
  std::shared_ptr<const void> keep;
  /// After its messages and steps it is not done, but agreed, until `Engine::take_back`.
  bool is_held = false;

  std::atomic<bool> is_agreed = false;
  std::atomic<std::uint32_t> state = kPending;
  /// These two may be read once it is done.
  std::exception_ptr error;
  int source = kAnyPeer;

  // The engine's own.
  std::uint64_t number = 0;
  std::size_t unfinished = 0;
  bool is_stepping = false;
};

using OperationPointer = std::shared_ptr<Operation>;

/// The operation as a user would know it.
inline std::string describe(const Operation& operation) {
  return operation.is_collective() ? operation.signature : operation.describe();
}

}  // namespace holdall::detail
