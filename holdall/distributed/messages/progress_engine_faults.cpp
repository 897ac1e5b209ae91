// Failing the job, and leaving it.
#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

// After a send fails, the frames that came before may still tell why.
constexpr auto kReaderGrace = 100ms;

}  // namespace

void ProgressEngine::check_links() {
  const std::optional<Wire::LinkFailure>& link_failure = wire_->link_failure();
  if (!link_failure || survives_losses_) return;
  const Wire::LinkFailure& broken = *link_failure;
  if (failure_ || has_left_ || (!broken.is_final && Clock::now() - broken.time < kReaderGrace)) return;
  const std::string reason = fmt::format(
      "lost {}: it ended without leaving the job, or its connection broke ({})",
      broken.peer == kAnyPeer ? "a rank" : fmt::format("rank {}", broken.peer), printable(broken.reason));
  fail_job(with_pending(reason), fmt::format("rank {} {}", rank_, reason), false);
}

void ProgressEngine::fail_job(const std::string& text, const std::string& reason, bool is_timeout) {
  if (failure_) return;
  failure_ =
      is_timeout ? std::make_exception_ptr(TimeoutError(text)) : std::make_exception_ptr(PeerError(text));
  failure_text_ = text;
  for (int peer = 0; wire_ && peer < size_; ++peer)
    wire_->send(peer, {{.kind = FrameKind::abort, .is_timeout = is_timeout ? 1U : 0U}, reason});
  if (wire_) wire_->abandon();
  mailbox_.clear();
  due_.clear();
  for (const auto& [number, operation] : std::map(pending_)) {
    if (!operation->is_running) complete(*operation, failure_);
  }
  is_ending_.notify_all();
}

void ProgressEngine::fail_job_here(const std::string& reason) {
  const std::string text = fmt::format("rank {} failed: {}", rank_, reason);
  fail_job(text, text, false);
}

void ProgressEngine::abort(const std::string& reason) {
  if (is_in_forked_child()) return;
  Lock lock(mutex_);
  if (has_left_ || (size_ == 1 && pending_.empty())) return;
  fail_job_here(reason);
  wait_locked(lock, std::max<Clock::duration>(timeout_, 10s), [&] { return pending_.empty(); });
}

bool ProgressEngine::has_failed() {
  const Lock lock(mutex_);
  return failure_ != nullptr;
}

bool ProgressEngine::has_ended(int peer) {
  const Lock lock(mutex_);
  return wire_->has_ended(peer);
}

void ProgressEngine::leave(Lock& lock) {
  const auto needs_time = [&](const auto& item) {
    const Operation& operation = *item.second;
    return operation.is_task || (operation.tag != kInternalTag && operation.messages.front().is_send &&
                                 operation.messages.front().peer != rank_);
  };
  // A message that a rank is still buffering would have to be waited for, so none starts from now on.
  is_leaving_ = true;
  while (!failure_) {
    const auto found = std::ranges::find_if(pending_, needs_time);
    if (found == pending_.end()) break;
    const OperationPointer operation = found->second;
    lock.unlock();
    await(*operation, timeout_, true);
    lock.lock();
    if (operation->error && (failure_ || !operation->is_refusal)) std::rethrow_exception(operation->error);
  }
  if (wire_ && !wait_locked(lock, timeout_, [&] { return !wire_->has_bulk(); })) {
    const std::string text = timeout_text("a message on its way", timeout_, {});
    fail_job(text, fmt::format("rank {} {}", rank_, text), true);
    std::rethrow_exception(failure_);
  }
  if (failure_) return;
  if (const auto unclaimed = mailbox_.unclaimed(); !unclaimed.empty()) {
    lock.unlock();
    log(LogLevel::warning,
        fmt::format("the process group ends with messages that were never received: {}{}", unclaimed.front(),
                    unclaimed.size() == 1 ? "" : fmt::format(", and {} more", unclaimed.size() - 1)));
    lock.lock();
  }
}

std::exception_ptr ProgressEngine::stop_threads(Lock& lock) {
  has_left_ = true;
  mailbox_.clear();
  for (const auto& [number, operation] : std::map(pending_)) {
    if (operation->is_running) continue;
    complete(*operation, std::make_exception_ptr(
                             Error("the process group was destroyed during " + operation->describe())));
  }
  std::exception_ptr error;
  if (wire_ && !failure_) {
    // The others answer in the background, so this does not wait for their work.
    for (int peer = 0; peer < size_; ++peer) {
      send_task_counts(peer);
      wire_->send(peer, {{FrameKind::bye}});
    }
    if (!wire_->has_bulk() && !wait_locked(lock, timeout_, [&] { return wire_->have_all_ended(); }))
      error = std::make_exception_ptr(
          TimeoutError(timeout_text("the others to let it leave", timeout_, Clock::now())));
    if (wire_->has_bulk() || error) wire_->abandon();
  }
  is_stopping_ = true;
  is_ending_.notify_all();
  has_tasks_.notify_all();
  lock.unlock();
  if (progress_thread_.joinable()) progress_thread_.join();
  lock.lock();
  wait_locked(lock, 10s, [&] { return std::ranges::all_of(workers_, &Thread::has_ended); });
  wait_locked(lock, 200ms, [&] { return std::ranges::all_of(readers_, &Thread::has_ended); });
  for (std::deque<Thread>* threads : {&workers_, &readers_}) {
    // A transport that cannot be interrupted keeps the thread that waits for a frozen rank.
    for (Thread& its : *threads) {
      if (its.thread.joinable()) its.has_ended ? its.thread.join() : its.thread.detach();
    }
  }
  return error;
}

void ProgressEngine::close() {
  if (is_in_forked_child()) return;
  std::exception_ptr error;
  std::call_once(closing_, [&] {
    Lock lock(mutex_);
    try {
      leave(lock);
    } catch (...) {
      error = std::current_exception();
      if (!lock.owns_lock()) lock.lock();
      fail_job("it could not leave the job", fmt::format("rank {} failed while leaving the job", rank_),
               false);
    }
    if (const std::exception_ptr late = stop_threads(lock); !error) error = late;
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace holdall::detail
