#include "holdall/rpc/message_batcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/rpc/encoding.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

// A burst is messages with less than this between them. A caller that waits for each answer makes none.
constexpr auto kBurstGap = 60us;
constexpr int kSentAtOnce = 4;
constexpr auto kDelay = 300us;
constexpr std::size_t kLargestBatched = 4096;
constexpr std::size_t kMostBatchBytes = std::size_t{128} << 10;

// A batch is this byte, and then each message after its length. A message starts with its protocol's number.
constexpr std::byte kBatchMark{0};
using Length = std::uint32_t;

// Takes the next message off the queue, or a batch of the next small ones.
rpc::Message take_next(std::deque<rpc::Message>& waiting) {
  std::size_t count = 0;
  std::size_t bytes = sizeof kBatchMark;
  for (; count < waiting.size() && waiting[count].bytes.size() <= kLargestBatched && bytes < kMostBatchBytes;
       ++count)
    bytes += sizeof(Length) + waiting[count].bytes.size();
  if (count < 2) {
    rpc::Message alone = std::move(waiting.front());
    waiting.pop_front();
    return alone;
  }
  rpc::Message batch = allocate_message(bytes);
  std::byte* next = batch.bytes.data();
  *next++ = kBatchMark;
  for (; count != 0; --count, waiting.pop_front()) {
    const auto length = static_cast<Length>(waiting.front().bytes.size());
    std::memcpy(next, &length, sizeof length);
    next = std::ranges::copy(waiting.front().bytes, next + sizeof length).out;
  }
  return batch;
}

}  // namespace

MessageBatcher::MessageBatcher(int peers, Send send) : send_(std::move(send)), outboxes_(peers) {}

void MessageBatcher::add(int peer, rpc::Message message) {
  std::unique_lock lock(mutex_);
  Outbox& outbox = outboxes_[peer];
  const bool is_small = message.bytes.size() <= kLargestBatched;
  outbox.waiting.push_back(std::move(message));
  outbox.burst_length =
      Clock::now() - outbox.last_added < kBurstGap ? std::min(outbox.burst_length, kSentAtOnce) + 1 : 1;
  const bool waits =
      is_small && !is_closed_ && (outbox.burst_length > kSentAtOnce || delayed_.contains(peer));
  if (!waits) flush(lock, peer);
  outbox.last_added = Clock::now();
  if (waits && delayed_.insert(peer).second && delayed_.size() == 1) has_delayed_.notify_one();
}

// A thread that is sending already also takes what comes meanwhile.
void MessageBatcher::flush(std::unique_lock<std::mutex>& lock, int peer) {
  Outbox& outbox = outboxes_[peer];
  if (std::exchange(outbox.is_sending, true)) return;
  while (!outbox.waiting.empty()) {
    rpc::Message next = take_next(outbox.waiting);
    lock.unlock();
    send_(peer, std::move(next));
    lock.lock();
  }
  outbox.is_sending = false;
}

void MessageBatcher::flush_later() {
  std::unique_lock lock(mutex_);
  while (!is_closed_ || !delayed_.empty()) {
    has_delayed_.wait(lock, [&] { return is_closed_ || !delayed_.empty(); });
    has_delayed_.wait_for(lock, kDelay, [&] { return is_closed_; });
    for (const int peer : std::exchange(delayed_, {})) flush(lock, peer);
  }
}

void MessageBatcher::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  has_delayed_.notify_one();
  lock.unlock();
  thread_.join();
}

void MessageBatcher::unpack(const rpc::Message& received, const std::function<void(rpc::Message)>& deliver) {
  if (received.bytes.front() != kBatchMark) return deliver(received);
  for (auto rest = received.bytes.subspan(sizeof kBatchMark); !rest.empty();) {
    Length length = 0;
    if (rest.size() >= sizeof length) std::memcpy(&length, rest.data(), sizeof length);
    if (length == 0 || length > rest.size() - sizeof length) fail("a batch of messages is malformed");
    // A copy is aligned, and does not keep the others alive.
    rpc::Message message = allocate_message(length);
    std::ranges::copy(rest.subspan(sizeof length, length), message.bytes.begin());
    deliver(std::move(message));
    rest = rest.subspan(sizeof length + length);
  }
}

}  // namespace holdall::detail
