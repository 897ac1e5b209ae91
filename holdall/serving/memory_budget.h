// Internal: serve.max_buffered_bytes, and what requests take of it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

namespace holdall::detail {

/// It also has the allocator give memory back to the system, once much of it is free again.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::int64_t limit);

  /// More bytes, or with a negative number fewer. False if there is no room for them.
  bool hold(std::int64_t bytes);
  std::int64_t held() const { return held_; }
  /// What is held, but for the working memory of requests that are being read.
  std::int64_t waiting() const { return held_ - lent_; }
  std::int64_t spare() const { return limit_ - held_; }
  bool is_short() const { return held_ > limit_ / 2; }

 private:
  friend class WorkingMemory;

  void give_back(const std::stop_token& stop);

  const std::int64_t limit_;
  std::atomic<std::int64_t> held_ = 0;
  std::atomic<std::int64_t> lent_ = 0;
  /// Since memory was last given back.
  std::atomic<std::int64_t> peak_ = 0;
  std::mutex mutex_;
  std::condition_variable work_ended_;
  /// The requests whose working memory is part of `held_`.
  int borrowers_ = 0;
  int waiting_borrowers_ = 0;
  std::jthread thread_;
};

/// What a request grows to while a core parses and encodes it. Each core has some memory of its own for that,
/// and the rest comes from the budget.
class WorkingMemory {
 public:
  static constexpr std::int64_t kCoreBytes = std::int64_t{8} << 20;

  /// The request already holds `body_bytes` of the budget.
  WorkingMemory(MemoryBudget& budget, std::int64_t body_bytes) : budget_(budget), body_bytes_(body_bytes) {}
  ~WorkingMemory();
  WorkingMemory(const WorkingMemory&) = delete;
  WorkingMemory& operator=(const WorkingMemory&) = delete;

  /// Before the bytes are allocated. It may wait for other cores, and throws Refusal if there is no room.
  void add(std::size_t bytes) {
    used_ += static_cast<std::int64_t>(bytes);
    if (used_ > kCoreBytes + borrowed_) borrow();
  }
  void remove(std::size_t bytes) { used_ -= static_cast<std::int64_t>(bytes); }

 private:
  void borrow();

  MemoryBudget& budget_;
  const std::int64_t body_bytes_;
  std::int64_t used_ = 0;
  std::int64_t borrowed_ = 0;
};

}  // namespace holdall::detail
