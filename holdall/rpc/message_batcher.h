// Internal: sending a burst of small messages as a few large ones.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "holdall/rpc/agent.h"

namespace holdall::detail {

/// A message costs Gloo three writes and several wake-ups, whatever its size. So the first few of a burst
/// leave at once, and the rest wait a moment for each other. Each peer's messages keep their order.
class MessageBatcher {
 public:
  using Send = std::function<void(int peer, rpc::Message)>;

  /// `send` runs without a lock, and never twice at once for one peer. It must not throw.
  MessageBatcher(int peers, Send send);
  ~MessageBatcher() { close(); }
  MessageBatcher(const MessageBatcher&) = delete;
  MessageBatcher& operator=(const MessageBatcher&) = delete;

  void add(int peer, rpc::Message message);
  /// Sends what waits. Later messages leave at once.
  void close();

  /// For the receiver: calls `deliver` with each message that `received` stands for.
  static void unpack(const rpc::Message& received, const std::function<void(rpc::Message)>& deliver);

 private:
  using Clock = std::chrono::steady_clock;
  struct Outbox {
    std::deque<rpc::Message> waiting;
    bool is_sending = false;
    Clock::time_point last_added;
    int burst_length = 0;
  };

  void flush(std::unique_lock<std::mutex>& lock, int peer);
  void flush_later();

  Send send_;
  std::mutex mutex_;
  std::vector<Outbox> outboxes_;
  /// The peers whose messages wait for the thread.
  std::set<int> delayed_;
  std::condition_variable has_delayed_;
  bool is_closed_ = false;
  std::thread thread_{&MessageBatcher::flush_later, this};
};

}  // namespace holdall::detail
