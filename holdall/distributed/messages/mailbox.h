// Internal: pairing sends with receives, and checking that they fit.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "holdall/distributed/messages/operation.h"
#include "holdall/distributed/messages/wire.h"

namespace holdall::detail {

/// One message of an operation.
struct MessageRef {
  Message& message() const { return operation->messages[index]; }

  OperationPointer operation;
  std::size_t index = 0;
};

/// Every method needs the progress engine's lock.
class Mailbox {
 public:
  /// Called once for each message, with its error if it has one.
  using FinishHandler = std::function<void(const MessageRef&, std::exception_ptr)>;

  /// `wire` is null for a rank that is alone. It holds up to `limit` bytes of messages that came early.
  Mailbox(int rank, Wire* wire, std::size_t limit, FinishHandler on_finish);

  void post(const MessageRef& ref);
  /// For eager messages, offers and the answers to offers.
  void on_frame(int peer, const Frame& frame);
  /// A rank has left: fails whatever can no longer complete.
  void on_leave();
  /// Takes in offered messages that no receive awaits, so that their senders go on. It costs a copy, so
  /// `only_stale` spares those that are new since the last such call.
  void buffer_offers(bool only_stale);
  /// Forgets everything, and finishes nothing.
  void clear();

  /// The messages of the program that came and that no receive has asked for.
  std::vector<std::string> unclaimed() const;

 private:
  struct Arrival {
    int peer = 0;
    FrameHeader header;
    std::unique_ptr<std::byte[]> held;
    /// `held` is being filled, and then goes to `claim` if that is set.
    bool is_filling = false;
    bool is_stale = false;
    std::optional<MessageRef> claim;
    /// A rank's send to itself.
    std::optional<MessageRef> own_send;
  };
  using ArrivalPointer = std::shared_ptr<Arrival>;
  using Key = std::pair<std::uint64_t, std::int64_t>;
  /// At most one of the two holds items for any one peer.
  struct Queue {
    std::deque<MessageRef> receives;
    std::deque<ArrivalPointer> arrivals;
  };

  void send(const MessageRef& ref);
  void receive(const MessageRef& ref);
  void arrive(Arrival arrival, std::span<const std::byte> body);
  void deliver(Arrival& arrival, const std::byte* bytes, const MessageRef& ref);
  std::optional<std::string> mismatch(const Arrival& arrival, const MessageRef& ref) const;
  void fetch(Arrival& arrival, std::span<std::byte> target, std::function<void()> on_done);
  bool fail_if_peer_left(const MessageRef& ref);

  int rank_;
  Wire* wire_;
  std::size_t limit_;
  FinishHandler finish_;
  std::map<Key, Queue> queues_;
  std::map<std::uint64_t, MessageRef> offers_;
  std::uint64_t last_offer_ = 0;
  std::size_t held_bytes_ = 0;
};

}  // namespace holdall::detail
