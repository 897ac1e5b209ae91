// Waiting with a time limit, saying what hangs, and ending the job.
#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;
using Duration = Engine::Clock::duration;

// Waking a sleeping core takes longer than a small message does.
constexpr Duration kSpin = 200us;
constexpr Duration kPolledSpin = 5ms;
// After a send fails, the frames that came before may still tell why.
constexpr Duration kReaderGrace = 100ms;
constexpr std::size_t kMostListed = 6;

std::string list_some(std::vector<std::string> items, std::string_view separator = ", ") {
  const std::size_t count = items.size();
  if (count <= kMostListed) return join(items, separator);
  items.resize(kMostListed);
  return fmt::format("{}{}and {} more", join(items, separator), separator, count - kMostListed);
}

std::string describe_pending(const Operation& operation) {
  if (!operation.is_collective()) return describe(operation);
  std::vector<int> awaited;
  for (const Message& message : operation.round) {
    if (!message.is_finished) awaited.push_back(message.peer);
  }
  std::ranges::sort(awaited);
  awaited.erase(std::ranges::unique(awaited).begin(), awaited.end());
  return describe(operation) + (awaited.empty() ? "" : " with " + format_ranks(awaited));
}

}  // namespace

void Engine::wait(Operation& operation, Duration limit, std::optional<Duration> patience) {
  if (!operation.is_done()) {
    if (is_in_forked_child())
      fail<Error>("a forked process cannot wait for its parent's {}", describe(operation));
    await(operation, patience.value_or(limit), !patience);
  }
  if (operation.error) std::rethrow_exception(operation.error);
}

void Engine::await(Operation& operation, Duration limit, bool is_fatal) {
  const auto start = Clock::now();
  // Ranks that have not answered the last probe by the limit are frozen or cut off.
  const Duration last_probe = limit - std::min<Duration>(limit / 2, 2s);
  Duration next_probe = std::min<Duration>(last_probe, 1s);
  std::optional<Clock::time_point> probed;
  Duration spin_until = is_polled_ ? kPolledSpin : kSpin;
  while (!test(operation)) {
    const Duration waited = Clock::now() - start;
    if (waited < std::min(spin_until, limit)) {
      std::this_thread::yield();
      continue;
    }
    Lock lock(mutex_);
    // Two ranks may each wait for the other to receive.
    if (!operation.is_collective() && !operation.is_done() && operation.round.front().is_send)
      mailbox_.buffer_offers(false);
    if (operation.is_done()) return;
    if (waited >= limit && !failure_) {
      const std::string text = timeout_text(describe_pending(operation), limit, probed);
      if (!is_fatal) throw TimeoutError(text + ". It is still pending");
      fail_job(text, fmt::format("rank {} {}", rank_, text), true);
    } else if (is_fatal && waited >= next_probe) {
      probed = Clock::now();
      probe();
      next_probe = next_probe < last_probe ? std::min(2 * next_probe, last_probe) : Duration::max();
    }
    // A polled engine moves bytes only while it is asked.
    const bool is_moving = is_polled_ && wire_->has_bulk();
    if (is_moving) spin_until = waited + 50ms;
    lock.unlock();
    const Duration left = std::max<Duration>((is_fatal ? std::min(limit, next_probe) : limit) - waited, 1ms);
    std::uint32_t expected = Operation::kPending;
    operation.state.compare_exchange_strong(expected, Operation::kAwaited);
    try {
      sleep_while(operation.state, Operation::kAwaited,
                  is_moving    ? 0ms
                  : is_polled_ ? std::min<Duration>(waited / 32, 1ms)
                               : left);
    } catch (...) {
      // The caller's buffers may go with the exception.
      if (is_fatal) abort("it was interrupted");
      throw;
    }
  }
}

void Engine::probe() {
  for (int peer = 0; wire_ && peer < size_; ++peer) wire_->send(peer, {{FrameKind::probe}});
}

std::string Engine::pending_text() const {
  std::vector<std::string> items;
  items.reserve(pending_.size());
  for (const auto& [number, operation] : pending_) {
    if (!operation->repeats) items.push_back(items.size() < kMostListed ? describe_pending(*operation) : "");
  }
  return list_some(std::move(items));
}

std::string Engine::with_pending(const std::string& text) const {
  const std::string pending = pending_text();
  return pending.empty() ? text : fmt::format("{}. Pending on rank {}: {}", text, rank_, pending);
}

std::string Engine::timeout_text(const std::string& awaited, Duration limit,
                                 std::optional<Clock::time_point> probed) const {
  std::string text = fmt::format("timed out after {:g} s waiting for {}",
                                 std::chrono::duration<double>(limit).count(), awaited);
  std::vector<int> silent;
  std::vector<int> idle;
  std::vector<std::string> waiting;
  for (int peer = 0; probed && wire_ && peer < size_; ++peer) {
    if (wire_->has_ended(peer)) continue;
    const Status& status = statuses_[peer];
    if (status.time < *probed) {
      silent.push_back(peer);
    } else if (status.pending.empty()) {
      idle.push_back(peer);
    } else {
      waiting.push_back(fmt::format("Pending on rank {}: {}", peer, status.pending));
    }
  }
  if (!silent.empty()) text += fmt::format(". No answer from {}: frozen, or cut off", format_ranks(silent));
  if (!idle.empty()) text += fmt::format(". Alive, with nothing pending: {}", format_ranks(idle));
  text = with_pending(text);
  if (!waiting.empty()) text += ". " + list_some(std::move(waiting), ". ");
  if (auto unclaimed = mailbox_.unclaimed(); !unclaimed.empty())
    text += fmt::format(". Sent to rank {} and not asked for: {}", rank_, list_some(std::move(unclaimed)));
  return text;
}

void Engine::check_links() {
  const std::optional<Wire::Breakage>& breakage = wire_->breakage();
  if (!breakage || survives_losses_) return;
  const Wire::Breakage& broken = *breakage;
  if (failure_ || has_left_ || (!broken.is_final && Clock::now() - broken.time < kReaderGrace)) return;
  const std::string reason =
      fmt::format("lost rank {}: it ended without leaving the job, or its connection broke ({})", broken.peer,
                  printable(broken.reason));
  fail_job(with_pending(reason), fmt::format("rank {} {}", rank_, reason), false);
}

void Engine::fail_job(const std::string& text, const std::string& reason, bool is_timeout) {
  if (failure_) return;
  failure_ =
      is_timeout ? std::make_exception_ptr(TimeoutError(text)) : std::make_exception_ptr(PeerError(text));
  failure_text_ = text;
  for (int peer = 0; wire_ && peer < size_; ++peer)
    wire_->send(peer, {{.kind = FrameKind::abort, .note = is_timeout ? 1U : 0U}, reason});
  if (wire_) wire_->abandon();
  mailbox_.clear();
  due_.clear();
  for (const auto& [number, operation] : std::map(pending_)) {
    // A running step still uses the buffers. It ends the operation itself.
    if (operation->is_stepping) continue;
    operation->error = failure_;
    complete(*operation);
  }
  housework_.notify_all();
}

void Engine::abort(const std::string& reason) {
  if (is_in_forked_child()) return;
  Lock lock(mutex_);
  if (has_left_ || (size_ == 1 && pending_.empty())) return;
  const std::string text = fmt::format("rank {} failed: {}", rank_, reason);
  fail_job(text, text, false);
  wait_locked(lock, timeout_, [&] { return pending_.empty(); });
}

void Engine::fail_soon(const std::string& reason) {
  const Lock lock(mutex_);
  const std::string text = fmt::format("rank {} failed: {}", rank_, reason);
  if (!has_left_) fail_job(text, text, false);
}

bool Engine::has_failed() {
  const Lock lock(mutex_);
  return failure_ != nullptr;
}

bool Engine::has_ended(int peer) {
  const Lock lock(mutex_);
  return wire_->has_ended(peer);
}

bool Engine::all_have_ended() const {
  for (int peer = 0; peer < size_; ++peer) {
    if (!wire_->has_ended(peer)) return false;
  }
  return true;
}

// For the rare waits around the job's end.
bool Engine::wait_locked(Lock& lock, Duration limit, const std::function<bool()>& is_ready) {
  const auto start = Clock::now();
  while (!is_ready()) {
    if (Clock::now() - start >= limit) return false;
    if (poll(lock)) continue;
    lock.unlock();
    std::this_thread::sleep_for(std::min<Duration>((Clock::now() - start) / 8, 10ms));
    lock.lock();
  }
  return true;
}

void Engine::leave(Lock& lock) {
  const auto needs_time = [&](const auto& item) {
    const Operation& operation = *item.second;
    return operation.is_collective() ||
           (operation.round.front().is_send && operation.round.front().peer != rank_);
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
  if (auto unclaimed = mailbox_.unclaimed(); !unclaimed.empty()) {
    lock.unlock();
    log(LogLevel::warning,
        "the process group ends with messages that were never received: " + list_some(std::move(unclaimed)));
    lock.lock();
  }
}

std::exception_ptr Engine::stop_threads(Lock& lock) {
  has_left_ = true;
  mailbox_.clear();
  for (const auto& [number, operation] : std::map(pending_)) {
    if (operation->is_stepping) continue;
    operation->error =
        std::make_exception_ptr(Error("the process group was destroyed during " + describe(*operation)));
    complete(*operation);
  }
  if (!wire_) return nullptr;
  std::exception_ptr error;
  if (!failure_) {
    // The others answer in the background, so this does not wait for their work.
    for (int peer = 0; peer < size_; ++peer) wire_->send(peer, {{FrameKind::bye}});
    if (!wire_->has_bulk() && !wait_locked(lock, timeout_, [&] { return all_have_ended(); }))
      error = std::make_exception_ptr(
          TimeoutError(timeout_text("the others to let it leave", timeout_, Clock::now())));
    if (wire_->has_bulk() || error) wire_->abandon();
  }
  is_stopping_ = true;
  housework_.notify_all();
  lock.unlock();
  if (housekeeper_.joinable()) housekeeper_.join();
  lock.lock();
  wait_locked(lock, 200ms, [&] { return std::ranges::all_of(readers_, &Reader::has_ended); });
  for (Reader& reader : readers_) {
    // An engine that cannot be interrupted keeps the reader of a frozen rank.
    if (reader.thread.joinable()) reader.has_ended ? reader.thread.join() : reader.thread.detach();
  }
  return error;
}

void Engine::close() {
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
