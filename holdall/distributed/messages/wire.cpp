#include "holdall/distributed/messages/wire.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

using distributed::Lane;

constexpr std::size_t kFrameSlots = 4;
constexpr std::size_t kSharedFrameSlots = 16;
// For the slots of all peers together.
constexpr std::size_t kSlotBudget = std::size_t{8} << 20;
constexpr std::size_t kEagerWindow = std::size_t{1} << 20;
constexpr std::uint64_t kFramesPerAck = 16;
// MPI counts in an int.
constexpr std::size_t kBulkPiece = std::size_t{1} << 30;
// For a transfer that the peer has already seen complete.
constexpr std::chrono::seconds kSettleLimit{10};
constexpr std::chrono::years kNoLimit{10};

// Keeping a message costs more than its bytes.
std::size_t held_bytes(std::size_t bytes) { return bytes + 256; }

// Where each frame wakes threads, copying a message is cheaper than the frames around a bulk transfer.
std::size_t eager_limit_for(std::size_t slots, bool wakes_threads) {
  return std::clamp(kSlotBudget / slots, kLeastFrameBody, std::size_t{wakes_threads ? 256U : 32U} << 10);
}

bool is_last(FrameKind kind) { return kind == FrameKind::bye || kind == FrameKind::abort; }

}  // namespace

Wire::Wire(std::unique_ptr<distributed::Transport> transport, std::size_t buffer_bytes, bool isolates_peers,
           FrameHandler on_frame)
    : transport_(std::move(transport)),
      native_(dynamic_cast<NativeTransport*>(transport_.get())),
      eager_window_(std::min(kEagerWindow, buffer_bytes / (transport_->size() - 1))),
      on_frame_(std::move(on_frame)),
      links_(transport_->size()),
      open_links_(links_.size() - 1) {
  Link& own = links_[transport_->rank()];
  own.has_ended = own.is_shut = true;
  // A receive from a named peer saves Gloo a round trip.
  const bool is_shared = native_ != nullptr && !isolates_peers && links_.size() > 2;
  if (is_shared) inboxes_.push_back({kAnyPeer, std::vector<Slot>(kSharedFrameSlots)});
  for (int peer = 0; !is_shared && peer < std::ssize(links_); ++peer) {
    if (peer != transport_->rank()) inboxes_.push_back({peer, std::vector<Slot>(kFrameSlots)});
  }
  eager_limit_ = eager_limit_for(inboxes_.size() * inboxes_.front().slots.size(), !is_polled());
  for (Inbox& inbox : inboxes_) {
    for (Slot& slot : inbox.slots) {
      slot.bytes = std::make_unique_for_overwrite<std::byte[]>(frame_bytes());
      post(inbox, slot);
    }
  }
}

Wire::~Wire() = default;

void Wire::end(Link& link) { open_links_ -= std::exchange(link.has_ended, true) ? 0 : 1; }

void Wire::on_link_failure(int peer, bool is_final, const std::exception& error) {
  Link& link = links_[peer];
  if ((!link_failure_ || link_failure_->peer == kAnyPeer) && !link.is_shut && !link.has_ended)
    link_failure_ = {peer, error.what(), Clock::now()};
  if (link_failure_ && link_failure_->peer == peer) link_failure_->is_final |= is_final;
  link.is_shut = true;
  if (is_final) end(link);
}

void Wire::on_inbox_failure(Inbox& inbox, const std::exception& error) {
  inbox.is_broken = true;
  if (inbox.peer != kAnyPeer) return on_link_failure(inbox.peer, true, error);
  if (!link_failure_ && !have_all_ended()) link_failure_ = {kAnyPeer, error.what(), Clock::now()};
  // A send may tell which peer it was.
  for (int peer = 0; peer < std::ssize(links_); ++peer) send(peer, {});
}

template <class Body>
void Wire::guarded(int peer, bool is_final, const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    on_link_failure(peer, is_final, error);
  }
}

bool Wire::expects_frames(const Inbox& inbox) const {
  return !inbox.is_broken && !(inbox.peer == kAnyPeer ? have_all_ended() : has_ended(inbox.peer));
}

// The frames in the older slots still count if this fails.
void Wire::post(const Inbox& inbox, Slot& slot) {
  slot.transfer.reset();
  try {
    slot.transfer = transport_->receive(inbox.peer, Lane::frames, {slot.bytes.get(), frame_bytes()});
  } catch (const std::exception& error) {
    if (inbox.peer != kAnyPeer) on_link_failure(inbox.peer, false, error);
  }
}

void Wire::send_heartbeat() {
  if (inboxes_.front().peer != kAnyPeer || is_polled() || have_all_ended()) return;
  int next = transport_->rank();
  while (has_ended(next)) next = (next + 1) % transport_->size();
  send(next, {});
}

void Wire::send(int peer, Frame frame) {
  Link& link = links_[peer];
  if (link.is_shut) return;
  FrameHeader& header = frame.header;
  frame.text = frame.text.substr(0, kMaxFrameText);
  header.sender = transport_->rank();
  header.text_bytes = static_cast<std::uint16_t>(frame.text.size());
  header.body_bytes = static_cast<std::uint32_t>(frame.body.size());
  header.frames_seen = link.frames_told = link.frames_seen;
  header.bytes_released = link.bytes_told = link.bytes_released;
  SentFrame& sent = link.sent.emplace_back();
  sent.bytes.reserve(sizeof header + frame.text.size() + frame.body.size());
  for (const auto part : {std::span<const std::byte>(std::as_bytes(std::span(&header, 1))),
                          std::as_bytes(std::span(frame.text)), frame.body})
    sent.bytes.insert(sent.bytes.end(), part.begin(), part.end());
  link.is_shut = is_last(header.kind);
  guarded(peer, false, [&] { sent.transfer = transport_->send(peer, Lane::frames, sent.bytes); });
}

bool Wire::reserve(int peer, std::size_t bytes) {
  Link& link = links_[peer];
  if (bytes > eager_limit_ || link.bytes_reserved + held_bytes(bytes) > link.bytes_returned + eager_window_)
    return false;
  link.bytes_reserved += held_bytes(bytes);
  return true;
}

void Wire::release(int peer, std::size_t bytes) {
  Link& link = links_[peer];
  link.bytes_released += held_bytes(bytes);
  if (link.bytes_released - link.bytes_told > eager_window_ / 2) send(peer, {});
}

void Wire::send_bulk(int peer, std::span<const std::byte> bytes, std::function<void()> on_done) {
  Bulk& bulk = links_[peer].sending.emplace_back(Bulk{.on_done = std::move(on_done)});
  ++open_bulks_;
  guarded(peer, false, [&] {
    for (std::size_t at = 0; at < bytes.size(); at += kBulkPiece)
      bulk.pieces.push_back(
          transport_->send(peer, Lane::bulk, bytes.subspan(at, std::min(kBulkPiece, bytes.size() - at))));
  });
  // Engines that cannot be polled tell only a waiting thread. Frames carry the news to the readers instead.
  if (!is_polled()) send(peer, {{FrameKind::bulk_sent}});
}

void Wire::receive_bulk(int peer, std::span<std::byte> bytes, std::function<void()> on_done) {
  Bulk& bulk = links_[peer].receiving.emplace_back(Bulk{.on_done = std::move(on_done)});
  ++open_bulks_;
  guarded(peer, false, [&] {
    for (std::size_t at = 0; at < bytes.size(); at += kBulkPiece)
      bulk.pieces.push_back(
          transport_->receive(peer, Lane::bulk, bytes.subspan(at, std::min(kBulkPiece, bytes.size() - at))));
  });
}

void Wire::complete(std::deque<Bulk>& bulks) {
  if (is_abandoned_) return;
  if (bulks.empty()) fail<Error>("it reported a transfer that never started");
  for (const auto& piece : bulks.front().pieces) piece->wait(kSettleLimit);
  const std::function<void()> on_done = std::move(bulks.front().on_done);
  bulks.pop_front();
  --open_bulks_;
  on_done();
}

void Wire::take_frame(Inbox& inbox) {
  Slot& slot = oldest_slot(inbox);
  ++inbox.taken;
  Frame frame;
  const FrameHeader& header = frame.header;
  std::memcpy(&frame.header, slot.bytes.get(), sizeof header);
  const int peer = header.sender;
  if (peer < 0 || peer >= std::ssize(links_) || (inbox.peer != kAnyPeer && peer != inbox.peer) ||
      header.kind > FrameKind::bulk_received || header.dtype > distributed::DataType::complex128 ||
      header.text_bytes > kMaxFrameText || header.body_bytes > eager_limit_ ||
      header.frames_seen - links_[peer].frames_delivered > links_[peer].sent.size()) {
    fail<Error>("it sent a malformed frame; do all ranks run the same Holdall?");
  }
  frame.text = {reinterpret_cast<const char*>(&slot.bytes[sizeof header]), header.text_bytes};
  frame.body = {slot.bytes.get() + sizeof header + header.text_bytes, header.body_bytes};
  if (!has_ended(peer)) guarded(peer, true, [&] { handle(peer, frame); });
  if (expects_frames(inbox) && !is_halted_) post(inbox, slot);
}

void Wire::handle(int peer, const Frame& frame) {
  Link& link = links_[peer];
  const FrameHeader& header = frame.header;
  ++link.frames_seen;
  link.bytes_returned = header.bytes_released;
  if (is_last(header.kind)) end(link);

  if (header.kind == FrameKind::bulk_sent) {
    complete(link.receiving);
    send(peer, {{FrameKind::bulk_received}});
  } else if (header.kind == FrameKind::bulk_received) {
    complete(link.sending);
  } else if (header.kind != FrameKind::ack) {
    on_frame_(peer, frame);
  }
  if (link.has_ended || is_halted_) return;
  for (; link.frames_delivered < header.frames_seen; ++link.frames_delivered, link.sent.pop_front()) {
    if (link.sent.front().transfer) link.sent.front().transfer->wait(kSettleLimit);
  }
  if (link.frames_seen - link.frames_told >= kFramesPerAck) send(peer, {});
}

bool Wire::poll(std::deque<Bulk>& bulks) {
  if (bulks.empty()) return false;
  auto& pieces = bulks.front().pieces;
  while (!pieces.empty() && pieces.front()->test()) pieces.pop_front();
  if (!pieces.empty()) return false;
  complete(bulks);
  return true;
}

bool Wire::poll() {
  bool has_moved = false;
  // A rank's last frame may overtake its last bulk transfer, so links that have ended count too.
  for (int peer = 0; has_bulk() && peer < std::ssize(links_); ++peer) {
    Link& link = links_[peer];
    try {
      while (poll(link.receiving) || poll(link.sending)) has_moved = true;
    } catch (const std::exception& error) {
      open_bulks_ -= std::exchange(link.receiving, {}).size() + std::exchange(link.sending, {}).size();
      on_link_failure(peer, false, error);
    }
  }
  for (Inbox& inbox : inboxes_) {
    if (is_halted_ || !expects_frames(inbox)) continue;
    try {
      const auto& next = oldest_slot(inbox).transfer;
      if (!next) fail<Error>("no frame can be received");
      if (!next->test()) continue;
      take_frame(inbox);
    } catch (const std::exception& error) {
      on_inbox_failure(inbox, error);
    }
    has_moved = true;
  }
  return has_moved;
}

bool Wire::read(std::size_t index, std::unique_lock<std::mutex>& lock) {
  Inbox& inbox = inboxes_[index];
  if (!expects_frames(inbox)) return false;
  try {
    const auto next = oldest_slot(inbox).transfer;
    if (!next) fail<Error>("no frame can be received");
    lock.unlock();
    next->wait(kNoLimit);
    lock.lock();
    if (expects_frames(inbox)) take_frame(inbox);
  } catch (const std::exception& error) {
    if (!lock.owns_lock()) lock.lock();
    on_inbox_failure(inbox, error);
  }
  return expects_frames(inbox);
}

void Wire::abandon() {
  is_abandoned_ = true;
  is_halted_ |= has_bulk() && is_polled();
  transport_->abandon();
  for (Link& link : links_) {
    link.sending.clear();
    link.receiving.clear();
  }
  open_bulks_ = 0;
}

void Wire::close() {
  for (int peer = 0; peer < std::ssize(links_); ++peer) {
    Link& link = links_[peer];
    link.is_shut = true;
    end(link);
    guarded(peer, true, [&] {
      for (const SentFrame& sent : link.sent) {
        if (sent.transfer && !is_abandoned_) sent.transfer->wait(std::chrono::seconds(1));
      }
    });
    for (SentFrame& sent : link.sent) sent.transfer.reset();
  }
  for (Inbox& inbox : inboxes_) {
    for (Slot& slot : inbox.slots) {
      if (slot.transfer) std::exchange(slot.transfer, nullptr)->interrupt();
    }
  }
  transport_->close();
}

}  // namespace holdall::detail
