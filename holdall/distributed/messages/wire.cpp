#include "holdall/distributed/messages/wire.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

using distributed::Lane;

constexpr std::size_t kFrameSlots = 4;
constexpr std::uint64_t kFramesPerAck = 16;
// MPI counts in an int.
constexpr std::size_t kBulkPiece = std::size_t{1} << 30;
// For a transfer that the peer has already seen complete.
constexpr std::chrono::seconds kSettleLimit{10};
constexpr std::chrono::years kNoLimit{10};

// Keeping a message costs more than its bytes.
std::size_t held_bytes(std::size_t bytes) { return bytes + 256; }

// Where each frame wakes threads, copying a message is cheaper than the four frames around a bulk transfer.
// The slots of all peers must stay small, though.
std::size_t eager_limit_for(const distributed::Transport& transport) {
  constexpr std::size_t kLeast = std::size_t{32} << 10;
  return !transport.is_polled() && transport.size() <= 8 ? 8 * kLeast : kLeast;
}

bool is_last(FrameKind kind) { return kind == FrameKind::bye || kind == FrameKind::abort; }

}  // namespace

Wire::Wire(std::unique_ptr<distributed::Transport> transport, std::size_t eager_window, FrameHandler on_frame)
    : transport_(std::move(transport)),
      eager_limit_(eager_limit_for(*transport_)),
      eager_window_(eager_window),
      on_frame_(std::move(on_frame)),
      links_(transport_->size()) {
  for (int peer = 0; peer < std::ssize(links_); ++peer) {
    Link& link = links_[peer];
    link.has_ended = link.is_mute = peer == transport_->rank();
    if (link.has_ended) continue;
    link.slots.resize(kFrameSlots);
    for (Slot& slot : link.slots) {
      slot.bytes = std::make_unique_for_overwrite<std::byte[]>(frame_bytes());
      post(peer, slot);
    }
  }
}

Wire::~Wire() = default;

template <class Body>
void Wire::guarded(int peer, bool is_final, const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    Link& link = links_[peer];
    if (!breakage_ && !link.is_mute && !link.has_ended) breakage_ = {peer, error.what(), Clock::now()};
    if (breakage_ && breakage_->peer == peer) breakage_->is_final |= is_final;
    link.is_mute = true;
    link.has_ended |= is_final;
  }
}

void Wire::post(int peer, Slot& slot) {
  slot.transfer.reset();
  guarded(peer, false, [&] {
    slot.transfer = transport_->receive(peer, Lane::frames, {slot.bytes.get(), frame_bytes()});
  });
}

void Wire::send(int peer, Frame frame) {
  Link& link = links_[peer];
  if (link.is_mute) return;
  FrameHeader& header = frame.header;
  frame.text = frame.text.substr(0, kMaxFrameText);
  header.text_bytes = static_cast<std::uint16_t>(frame.text.size());
  header.body_bytes = static_cast<std::uint32_t>(frame.body.size());
  header.frames_seen = link.frames_told = link.frames_seen;
  header.bytes_released = link.bytes_told = link.bytes_released;
  SentFrame& sent = link.sent.emplace_back();
  sent.bytes.reserve(sizeof header + frame.text.size() + frame.body.size());
  for (const auto part : {std::span<const std::byte>(std::as_bytes(std::span(&header, 1))),
                          std::as_bytes(std::span(frame.text)), frame.body})
    sent.bytes.insert(sent.bytes.end(), part.begin(), part.end());
  link.is_mute = is_last(header.kind);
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

void Wire::handle(int peer) {
  Link& link = links_[peer];
  Slot& slot = link.slots[link.frames_seen++ % kFrameSlots];
  Frame frame;
  const FrameHeader& header = frame.header;
  std::memcpy(&frame.header, slot.bytes.get(), sizeof header);
  if (header.kind > FrameKind::bulk_received || header.dtype > distributed::DataType::complex128 ||
      header.text_bytes > kMaxFrameText || header.body_bytes > eager_limit_ ||
      header.frames_seen - link.frames_delivered > link.sent.size()) {
    fail<Error>("it sent a malformed frame; do all ranks run the same Holdall?");
  }
  frame.text = {reinterpret_cast<const char*>(&slot.bytes[sizeof header]), header.text_bytes};
  frame.body = {slot.bytes.get() + sizeof header + header.text_bytes, header.body_bytes};
  link.bytes_returned = header.bytes_released;
  link.has_ended = is_last(header.kind);

  if (header.kind == FrameKind::bulk_sent) {
    complete(link.receiving);
    send(peer, {{FrameKind::bulk_received}});
  } else if (header.kind == FrameKind::bulk_received) {
    complete(link.sending);
  } else if (header.kind != FrameKind::ack) {
    on_frame_(peer, frame);
  }
  if (link.has_ended || (is_halted_ && is_polled())) return;
  for (; link.frames_delivered < header.frames_seen; ++link.frames_delivered, link.sent.pop_front()) {
    if (link.sent.front().transfer) link.sent.front().transfer->wait(kSettleLimit);
  }
  post(peer, slot);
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
  for (int peer = 0; !is_halted_ && peer < std::ssize(links_); ++peer) {
    Link& link = links_[peer];
    guarded(peer, true, [&] {
      // A rank's last frame may overtake its last bulk transfer.
      while (poll(link.receiving) || poll(link.sending)) has_moved = true;
      if (link.has_ended) return;
      const auto& next = link.slots[link.frames_seen % kFrameSlots].transfer;
      if (!next) fail<Error>("no frame can be received");
      if (!next->test()) return;
      handle(peer);
      has_moved = true;
    });
  }
  return has_moved;
}

bool Wire::read(int peer, std::unique_lock<std::mutex>& lock) {
  Link& link = links_[peer];
  if (link.has_ended) return false;
  guarded(peer, true, [&] {
    const auto next = link.slots[link.frames_seen % kFrameSlots].transfer;
    if (!next) fail<Error>("no frame can be received");
    lock.unlock();
    try {
      next->wait(kNoLimit);
    } catch (...) {
      lock.lock();
      throw;
    }
    lock.lock();
    if (!link.has_ended) handle(peer);
  });
  return !link.has_ended;
}

void Wire::abandon() {
  is_abandoned_ = true;
  is_halted_ |= has_bulk();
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
    link.has_ended = link.is_mute = true;
    guarded(peer, true, [&] {
      for (const SentFrame& sent : link.sent) {
        if (sent.transfer && !is_abandoned_) sent.transfer->wait(std::chrono::seconds(1));
      }
    });
    for (Slot& slot : link.slots) {
      if (slot.transfer) std::exchange(slot.transfer, nullptr)->interrupt();
    }
    for (SentFrame& sent : link.sent) sent.transfer.reset();
  }
  transport_->close();
}

}  // namespace holdall::detail
