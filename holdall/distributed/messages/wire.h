// Internal: frames and bulk transfers over a transport, with word of their completion.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

enum class FrameKind : std::uint8_t {
  /// A whole message.
  eager,
  /// A message whose bytes follow in bulk once it is accepted.
  offer,
  accept,
  refuse,
  /// Asks a rank what it waits for, and its answer.
  probe,
  status,
  /// Comes before `bye`, with the number of collectives that the rank has done in each group.
  task_counts,
  /// The last frame of a rank that leaves, and of one that fails.
  bye,
  abort,
  /// The wire's own.
  ack,
  bulk_sent,
  bulk_received
};

/// A frame is this, a text and a body.
struct FrameHeader {
  FrameKind kind = FrameKind::ack;
  distributed::DataType dtype{};
  std::uint16_t text_bytes = 0;
  std::uint32_t body_bytes = 0;
  std::uint64_t context = 0;
  std::int64_t tag = 0;
  /// The size of the message.
  std::uint64_t bytes = 0;
  /// Names an offer.
  std::uint64_t offer = 0;
  std::int32_t sender = 0;
  /// For an abort: 1 or 0.
  std::uint32_t is_timeout = 0;
  /// Totals for the other direction: the frames that arrived, and the eager bytes that are no longer held.
  std::uint64_t frames_seen = 0;
  std::uint64_t bytes_released = 0;
};

struct Frame {
  FrameHeader header;
  std::string_view text;
  std::span<const std::byte> body;
};

inline constexpr std::size_t kMaxFrameText = 2048;
/// A body of this size fits in every frame.
inline constexpr std::size_t kLeastFrameBody = 1024;

/// Every method needs the progress engine's lock. None throws: a fault marks its link as broken.
class Wire {
 public:
  using Clock = std::chrono::steady_clock;
  using FrameHandler = std::function<void(int peer, const Frame&)>;

  struct LinkFailure {
    /// It may be `kAnyPeer`.
    int peer = 0;
    std::string reason;
    Clock::time_point time;
    /// Its reader has seen it, so no frame is still to come.
    bool is_final = false;
  };

  /// A rank holds at most `buffer_bytes` of eager messages. One inbox for all peers needs one thread, but a
  /// peer that stops in the middle of a frame holds up the others. With `isolates_peers`, each has its own.
  Wire(std::unique_ptr<distributed::Transport> transport, std::size_t buffer_bytes, bool isolates_peers,
       FrameHandler on_frame);
  ~Wire();

  bool is_polled() const { return transport_->is_polled(); }
  /// Null if the transport only moves bytes. It needs no lock.
  NativeTransport* native_transport() const { return native_; }

  /// Copies the frame. Nothing follows a `bye` or an `abort`.
  void send(int peer, Frame frame);
  /// Where no receive would notice a lost peer, each rank tries its link to the next one.
  void send_heartbeat();
  /// Whether an eager message fits in the peer's window; if so it is counted.
  bool reserve(int peer, std::size_t bytes);
  /// An eager message from the peer is no longer held.
  void release(int peer, std::size_t bytes);

  /// The receiver starts first, and the two pair up in order.
  void send_bulk(int peer, std::span<const std::byte> bytes, std::function<void()> on_done);
  void receive_bulk(int peer, std::span<std::byte> bytes, std::function<void()> on_done);
  bool has_bulk() const { return open_bulks_ != 0; }

  /// For a polled transport: handles what has happened, and tells whether anything had.
  bool poll();
  /// For the others: waits without the lock for one frame and handles it. False if no more will come.
  bool read(std::size_t index, std::unique_lock<std::mutex>& lock);
  /// There is one for all peers, or one for each.
  std::size_t inboxes() const { return inboxes_.size(); }

  /// The peer has sent its last frame, or cannot send any.
  bool has_ended(int peer) const { return links_[peer].has_ended; }
  bool has_any_ended() const { return open_links_ + 1 < links_.size(); }
  bool have_all_ended() const { return open_links_ == 0; }
  /// The first link that broke before either side sent its last frame.
  const std::optional<LinkFailure>& link_failure() const { return link_failure_; }

  /// After this no bulk transfer touches its bytes or completes.
  void abandon();
  /// Ends the readers. Unless it was abandoned, the last frames get a moment to leave.
  void close();

 private:
  struct Slot {
    std::unique_ptr<std::byte[]> bytes;
    std::shared_ptr<distributed::Transfer> transfer;
  };
  struct Inbox {
    /// It may be `kAnyPeer`.
    int peer = 0;
    /// Receives for the next frames, posted ahead. The oldest is at `taken` modulo their number.
    std::vector<Slot> slots;
    std::uint64_t taken = 0;
    bool is_broken = false;
  };
  struct SentFrame {
    std::vector<std::byte> bytes;
    std::unique_ptr<distributed::Transfer> transfer;
  };
  struct Bulk {
    std::deque<std::unique_ptr<distributed::Transfer>> pieces;
    std::function<void()> on_done;
  };
  struct Link {
    /// Frames that the peer is not yet known to have.
    std::deque<SentFrame> sent;
    std::deque<Bulk> sending;
    std::deque<Bulk> receiving;
    std::uint64_t frames_seen = 0;
    std::uint64_t frames_told = 0;
    std::uint64_t frames_delivered = 0;
    std::uint64_t bytes_released = 0;
    std::uint64_t bytes_told = 0;
    std::uint64_t bytes_reserved = 0;
    std::uint64_t bytes_returned = 0;
    /// Nothing more is sent.
    bool is_shut = false;
    bool has_ended = false;
  };

  template <class Body>
  void guarded(int peer, bool is_final, const Body& body);
  std::size_t frame_bytes() const { return sizeof(FrameHeader) + kMaxFrameText + eager_limit_; }
  void end(Link& link);
  bool expects_frames(const Inbox& inbox) const;
  static Slot& oldest_slot(Inbox& inbox) { return inbox.slots[inbox.taken % inbox.slots.size()]; }
  void post(const Inbox& inbox, Slot& slot);
  void take_frame(Inbox& inbox);
  void handle(int peer, const Frame& frame);
  void on_inbox_failure(Inbox& inbox, const std::exception& error);
  void on_link_failure(int peer, bool is_final, const std::exception& error);
  void complete(std::deque<Bulk>& bulks);
  bool poll(std::deque<Bulk>& bulks);

  std::unique_ptr<distributed::Transport> transport_;
  NativeTransport* native_;
  std::size_t eager_limit_;
  /// A peer holds at most this much of this rank's eager messages.
  std::size_t eager_window_;
  FrameHandler on_frame_;
  std::vector<Link> links_;
  std::vector<Inbox> inboxes_;
  std::size_t open_links_;
  std::size_t open_bulks_ = 0;
  std::optional<LinkFailure> link_failure_;
  bool is_abandoned_ = false;
  /// Any polling would move the transfers that were abandoned, whose bytes may be gone.
  bool is_halted_ = false;
};

}  // namespace holdall::detail
