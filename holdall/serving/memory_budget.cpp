#include "holdall/serving/memory_budget.h"

#include <malloc.h>

#include <algorithm>

#include "holdall/serving/refusal.h"

namespace holdall::detail {

MemoryBudget::MemoryBudget(std::int64_t limit)
    : limit_(limit), thread_([this](const std::stop_token& stop) { give_back(stop); }) {}

bool MemoryBudget::hold(std::int64_t bytes) {
  std::int64_t before = held_;
  do {
    if (before + bytes > limit_) return false;
  } while (!held_.compare_exchange_weak(before, before + bytes));
  // Two threads may overwrite each other's peak, which need not be exact.
  if (before + bytes > peak_) peak_ = before + bytes;
  return true;
}

void MemoryBudget::give_back(const std::stop_token& stop) {
  constexpr std::int64_t kWorthwhile = std::int64_t{8} << 20;
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
    if (peak_ - held_ < kWorthwhile) continue;
    peak_ = held();
    malloc_trim(0);
  }
}

WorkingMemory::~WorkingMemory() {
  if (borrowed_ == 0) return;
  const std::scoped_lock lock(budget_.mutex_);
  budget_.hold(-borrowed_);
  budget_.lent_ -= borrowed_;
  --budget_.borrowers_;
  budget_.work_ended_.notify_all();
}

void WorkingMemory::borrow() {
  const std::int64_t needed = used_ - kCoreBytes;
  if (body_bytes_ + needed > budget_.limit_) {
    throw Refusal(Status::too_large,
                  "to read the request would take more memory than the limit serve.max_buffered_bytes; send "
                  "fewer rows, or shorter lists");
  }
  std::unique_lock lock(budget_.mutex_);
  const int own = borrowed_ != 0 ? 1 : 0;
  while (!budget_.hold(needed - borrowed_)) {
    // The last borrower that runs never waits, so those that are waited for do end.
    const int awaited = own == 0 ? budget_.borrowers_ : budget_.borrowers_ - budget_.waiting_borrowers_ - 1;
    if (awaited == 0) throw Refusal(Status::overloaded, kTooManyBytes);
    budget_.waiting_borrowers_ += own;
    budget_.work_ended_.wait(lock);
    budget_.waiting_borrowers_ -= own;
  }
  budget_.borrowers_ += 1 - own;
  budget_.lent_ += needed - borrowed_;
  borrowed_ = needed;
}

}  // namespace holdall::detail
