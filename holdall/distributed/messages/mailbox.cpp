#include "holdall/distributed/messages/mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

std::string describe_values(distributed::DataType dtype, std::size_t bytes) {
  return fmt::format("{} {} values ({} bytes)", bytes / distributed::bytes_per_value(dtype), name_of(dtype),
                     bytes);
}

void copy_bytes(std::span<std::byte> target, const std::byte* source) {
  if (!target.empty()) std::memmove(target.data(), source, target.size());
}

}  // namespace

Mailbox::Mailbox(int rank, Wire* wire, std::size_t limit, FinishHandler on_finish)
    : rank_(rank), wire_(wire), limit_(limit), finish_(std::move(on_finish)) {}

void Mailbox::post(const MessageRef& ref) { ref.message().is_send ? send(ref) : receive(ref); }

bool Mailbox::fail_if_peer_left(const MessageRef& ref) {
  const int peer = ref.message().peer;
  std::vector<int> gone;
  if (peer == kAnyPeer) {
    const std::vector<int>& members = *ref.operation->members;
    if (std::ranges::any_of(members,
                            [&](int member) { return member != rank_ && !wire_->has_ended(member); }))
      return false;
    std::ranges::remove_copy(members, std::back_inserter(gone), rank_);
  } else if (peer != rank_ && wire_->has_ended(peer)) {
    gone = {peer};
  }
  if (gone.empty()) return false;
  const std::string text =
      fmt::format("{} left the job, so {} cannot complete", format_ranks(gone), ref.operation->describe());
  finish_(ref, std::make_exception_ptr(PeerError(text)));
  return true;
}

void Mailbox::send(const MessageRef& ref) {
  if (fail_if_peer_left(ref)) return;
  const Message& message = ref.message();
  const Operation& operation = *ref.operation;
  Frame frame{{.kind = FrameKind::offer,
               .dtype = message.dtype,
               .context = operation.context,
               .tag = operation.tag,
               .bytes = message.bytes.size()}};
  if (message.peer == rank_) return arrive({.peer = rank_, .header = frame.header, .own_send = ref}, {});
  if (wire_->reserve(message.peer, message.bytes.size())) {
    frame.header.kind = FrameKind::eager;
    frame.body = message.bytes;
    wire_->send(message.peer, frame);
    return finish_(ref, nullptr);
  }
  frame.header.offer = ++last_offer_;
  offers_.emplace(last_offer_, ref);
  wire_->send(message.peer, frame);
}

void Mailbox::receive(const MessageRef& ref) {
  const int peer = ref.message().peer;
  const auto place = queues_.try_emplace({ref.operation->context, ref.operation->tag}).first;
  auto& [receives, arrivals] = place->second;
  const auto found =
      std::ranges::find_if(arrivals, [&](const auto& its) { return peer == kAnyPeer || its->peer == peer; });
  if (found != arrivals.end()) {
    const ArrivalPointer arrival = std::move(*found);
    arrivals.erase(found);
    if (arrival->is_filling) {
      arrival->claim = ref;
    } else {
      deliver(*arrival, arrival->held.get(), ref);
    }
  } else if (!fail_if_peer_left(ref)) {
    receives.push_back(ref);
  }
  if (receives.empty() && arrivals.empty()) queues_.erase(place);
}

void Mailbox::arrive(Arrival arrival, std::span<const std::byte> body) {
  const auto place = queues_.try_emplace({arrival.header.context, arrival.header.tag}).first;
  auto& [receives, arrivals] = place->second;
  const auto found = std::ranges::find_if(receives, [&](const MessageRef& its) {
    return its.message().peer == kAnyPeer || its.message().peer == arrival.peer;
  });
  if (found != receives.end()) {
    const MessageRef ref = std::move(*found);
    receives.erase(found);
    if (receives.empty() && arrivals.empty()) queues_.erase(place);
    return deliver(arrival, body.data(), ref);
  }
  if (arrival.header.kind == FrameKind::eager) {
    arrival.held = std::make_unique_for_overwrite<std::byte[]>(body.size());
    copy_bytes({arrival.held.get(), body.size()}, body.data());
  }
  arrivals.push_back(std::make_shared<Arrival>(std::move(arrival)));
}

std::optional<std::string> Mailbox::mismatch(const Arrival& arrival, const MessageRef& ref) const {
  const Operation& operation = *ref.operation;
  const Message& message = ref.message();
  const FrameHeader& header = arrival.header;
  if (header.dtype == message.dtype && (message.growing != nullptr || header.bytes == message.bytes.size()))
    return {};
  return fmt::format("rank {} sent {}, but rank {} expects {} in {}", arrival.peer,
                     describe_values(header.dtype, header.bytes), rank_,
                     describe_values(message.dtype, message.bytes.size()), operation.describe());
}

// `bytes` is the message, unless it is only offered.
void Mailbox::deliver(Arrival& arrival, const std::byte* bytes, const MessageRef& ref) {
  const FrameHeader& header = arrival.header;
  Message& message = ref.message();
  const bool is_here = header.kind == FrameKind::eager || arrival.held;
  std::exception_ptr error;
  if (const auto text = mismatch(arrival, ref)) {
    error = std::make_exception_ptr(ValueError(*text));
    if (arrival.own_send && !is_here) finish_(*arrival.own_send, error);
    if (!arrival.own_send && !is_here)
      wire_->send(arrival.peer, {{.kind = FrameKind::refuse, .offer = header.offer}, *text});
  } else {
    if (message.growing != nullptr) message.bytes = {message.growing->resize(header.bytes), header.bytes};
    ref.operation->source = message.peer = arrival.peer;
    if (!is_here) return fetch(arrival, message.bytes, [this, ref] { finish_(ref, nullptr); });
    copy_bytes(message.bytes, bytes);
  }
  finish_(ref, error);
  if (header.kind == FrameKind::eager) {
    wire_->release(arrival.peer, header.bytes);
  } else if (is_here) {
    held_bytes_ -= header.bytes;
  }
}

void Mailbox::fetch(Arrival& arrival, std::span<std::byte> target, std::function<void()> on_done) {
  if (arrival.own_send) {
    copy_bytes(target, arrival.own_send->message().bytes.data());
    finish_(*arrival.own_send, nullptr);
    return on_done();
  }
  wire_->receive_bulk(arrival.peer, target, std::move(on_done));
  wire_->send(arrival.peer, {{.kind = FrameKind::accept, .offer = arrival.header.offer}});
}

void Mailbox::on_frame(int peer, const Frame& frame) {
  const FrameHeader& header = frame.header;
  if (header.kind == FrameKind::eager && header.bytes != frame.body.size())
    fail<Error>("it sent a malformed message");
  if (header.kind == FrameKind::eager || header.kind == FrameKind::offer)
    return arrive({.peer = peer, .header = header}, frame.body);
  const auto offer = offers_.extract(header.offer);
  if (offer.empty()) fail<Error>("it answered an offer that was never made");
  const MessageRef& ref = offer.mapped();
  if (header.kind == FrameKind::refuse)
    return finish_(ref, std::make_exception_ptr(ValueError(printable(frame.text))));
  wire_->send_bulk(peer, ref.message().bytes, [this, ref] { finish_(ref, nullptr); });
}

void Mailbox::on_leave() {
  std::erase_if(offers_, [&](const auto& offer) { return fail_if_peer_left(offer.second); });
  for (auto& [key, queue] : queues_)
    std::erase_if(queue.receives, [&](const MessageRef& ref) { return fail_if_peer_left(ref); });
}

void Mailbox::buffer_offers(bool only_stale) {
  for (const auto& [key, queue] : queues_) {
    // The receives of a collective follow soon.
    if (key.second == kInternalTag) continue;
    for (const ArrivalPointer& arrival : queue.arrivals) {
      const std::size_t bytes = arrival->header.bytes;
      if (arrival->held || bytes > limit_ - held_bytes_) continue;
      if (only_stale && !std::exchange(arrival->is_stale, true)) continue;
      arrival->held = std::make_unique_for_overwrite<std::byte[]>(bytes);
      held_bytes_ += bytes;
      arrival->is_filling = true;
      fetch(*arrival, {arrival->held.get(), bytes}, [this, arrival] {
        arrival->is_filling = false;
        if (arrival->claim) deliver(*arrival, arrival->held.get(), *arrival->claim);
      });
    }
  }
}

void Mailbox::clear() {
  queues_.clear();
  offers_.clear();
}

std::vector<std::string> Mailbox::unclaimed() const {
  std::vector<std::string> texts;
  for (const auto& [key, queue] : queues_) {
    for (const ArrivalPointer& arrival : queue.arrivals) {
      const FrameHeader& header = arrival->header;
      if (header.tag == kInternalTag) continue;
      texts.push_back(fmt::format("{} from rank {} with tag {}", describe_values(header.dtype, header.bytes),
                                  arrival->peer, header.tag));
    }
  }
  return texts;
}

}  // namespace holdall::detail
