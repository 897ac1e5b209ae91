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

#include "holdall/distributed/array.h"
#include "holdall/distributed/transport.h"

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
  std::uint64_t note = 0;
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

/// Every method needs the engine's lock. None throws: a fault marks its link as broken.
class Wire {
 public:
  using Clock = std::chrono::steady_clock;
  using FrameHandler = std::function<void(int peer, const Frame&)>;

  struct Breakage {
    int peer = 0;
    std::string reason;
    Clock::time_point time;
    /// Its reader has seen it, so no frame is still to come.
    bool is_final = false;
  };

  /// A peer holds at most `eager_window` bytes of this rank's eager messages.
  Wire(std::unique_ptr<distributed::Transport> transport, std::size_t eager_window, FrameHandler on_frame);
  ~Wire();

  bool is_polled() const { return transport_->is_polled(); }

  /// Copies the frame. Nothing follows a `bye` or an `abort`.
  void send(int peer, Frame frame);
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
  bool read(int peer, std::unique_lock<std::mutex>& lock);

  /// The peer has sent its last frame, or cannot send any.
  bool has_ended(int peer) const { return links_[peer].has_ended; }
  /// The first link that broke before either side said its last.
  const std::optional<Breakage>& breakage() const { return breakage_; }

  /// After this no bulk transfer touches its bytes or completes.
  void abandon();
  /// Ends the readers. Unless it was abandoned, the last frames get a moment to leave.
  void close();

 private:
  struct Slot {
    std::unique_ptr<std::byte[]> bytes;
    std::shared_ptr<distributed::Transfer> transfer;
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
    /// Receives for the next frames, posted ahead. The oldest is at `frames_seen` modulo their number.
    std::vector<Slot> slots;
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
    bool is_mute = false;
    bool has_ended = false;
  };

  template <class Body>
  void guarded(int peer, bool is_final, const Body& body);
  std::size_t frame_bytes() const { return sizeof(FrameHeader) + kMaxFrameText + eager_limit_; }
  void post(int peer, Slot& slot);
  void handle(int peer);
  void complete(std::deque<Bulk>& bulks);
  bool poll(std::deque<Bulk>& bulks);

  std::unique_ptr<distributed::Transport> transport_;
  std::size_t eager_limit_;
  std::size_t eager_window_;
  FrameHandler on_frame_;
  std::vector<Link> links_;
  std::size_t open_bulks_ = 0;
  std::optional<Breakage> breakage_;
  bool is_abandoned_ = false;
  /// Any polling would move the transfers that were abandoned, whose bytes may be gone.
  bool is_halted_ = false;
};

}  // namespace holdall::detail
