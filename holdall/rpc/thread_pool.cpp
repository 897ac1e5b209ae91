#include "holdall/rpc/thread_pool.h"

#include <thread>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

thread_local ThreadPool* own_pool = nullptr;
thread_local bool is_waiting = false;
thread_local void (*finish_thread)() = nullptr;

}  // namespace

ThreadPool::Waiting::Waiting() {
  if (own_pool == nullptr || is_waiting) return;
  const std::scoped_lock lock(own_pool->mutex_);
  if (own_pool->waiting_ >= kMostWaiting)
    fail<Error>(
        "{} functions on this worker already wait for other calls; return a future instead of waiting",
        kMostWaiting);
  is_waiting = is_outermost_ = true;
  --own_pool->running_;
  ++own_pool->waiting_;
  if (own_pool->find_thread()) own_pool->has_work_.notify_one();
}

ThreadPool::Waiting::~Waiting() {
  if (!is_outermost_) return;
  is_waiting = false;
  const std::scoped_lock lock(own_pool->mutex_);
  ++own_pool->running_;
  --own_pool->waiting_;
}

bool ThreadPool::find_thread() {
  const int startable = std::min<std::int64_t>(std::ssize(tasks_), slots_ - running_);
  if (startable <= 0) return false;
  if (threads_ - running_ - waiting_ >= startable) return true;
  try {
    std::thread(&ThreadPool::work, shared_from_this()).detach();
    ++threads_;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the task waits for a free thread
  }
  return true;
}

bool ThreadPool::post(std::function<void()>& task) {
  std::unique_lock lock(mutex_);
  if (is_closed_) return false;
  tasks_.push_back(std::move(task));
  const bool wakes = find_thread();
  lock.unlock();
  if (wakes) has_work_.notify_one();
  return true;
}

void ThreadPool::work() {
  own_pool = this;
  std::unique_lock lock(mutex_);
  while (true) {
    const auto can_start = [&] { return !tasks_.empty() && running_ < slots_; };
    has_work_.wait_for(lock, std::chrono::seconds(10), [&] { return can_start() || is_closed_; });
    if (!can_start()) {
      if (is_closed_ || threads_ - waiting_ > slots_) break;
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    --running_;
  }
  --threads_;
  ++ending_;
  lock.unlock();
  own_pool = nullptr;
  if (finish_thread != nullptr) finish_thread();
  lock.lock();
  --ending_;
  thread_ended_.notify_all();
}

bool ThreadPool::is_idle() {
  const std::scoped_lock lock(mutex_);
  return tasks_.empty() && running_ + waiting_ == 0;
}

bool ThreadPool::owns_this_thread() const { return own_pool == this; }

bool ThreadPool::close(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  has_work_.notify_all();
  return thread_ended_.wait_for(lock, limit,
                                [&] { return threads_ + ending_ == (owns_this_thread() ? 1 : 0); });
}

bool ThreadPool::at_thread_end(void (*finish)()) {
  if (own_pool != nullptr) finish_thread = finish;
  return own_pool != nullptr;
}

}  // namespace holdall::detail
