// Waiting with a time limit, and saying what hangs.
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
using Duration = ProgressEngine::Clock::duration;

// Waking a sleeping core takes longer than a small message does.
constexpr Duration kSpin = 200us;
constexpr Duration kPolledSpin = 5ms;
// A long wait is logged after this time, and again whenever it has doubled.
constexpr Duration kFirstReport = 30s;
constexpr std::size_t kMostListed = 6;

std::string list_some(std::vector<std::string> items, std::string_view separator = ", ") {
  const std::size_t count = items.size();
  if (count <= kMostListed) return join(items, separator);
  items.resize(kMostListed);
  return fmt::format("{}{}and {} more", join(items, separator), separator, count - kMostListed);
}

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

void ProgressEngine::wait(Operation& operation, Duration limit, std::optional<Duration> patience) {
  if (!operation.is_done()) {
    if (is_in_forked_child())
      fail<Error>("a forked process cannot wait for its parent's {}", operation.describe());
    await(operation, patience.value_or(limit), !patience);
  }
  if (operation.error) std::rethrow_exception(operation.error);
}

void ProgressEngine::await(Operation& operation, Duration limit, bool is_fatal) {
  const auto start = Clock::now();
  // Each report, the last of which is the time-out, follows a probe. Ranks that have not answered it by then
  // are frozen or cut off.
  const Duration answer_time = std::min<Duration>(limit / 2, 2s);
  const auto report_near = [&](Duration time) { return is_fatal && 2 * time <= limit ? time : limit; };
  Duration next_report = report_near(kFirstReport);
  std::optional<Clock::time_point> probed;
  // A task's worker does its own spinning.
  const bool polls = is_polled_ && !operation.is_task;
  Duration spin_until = operation.is_task ? 0s : polls ? kPolledSpin : kSpin;
  while (!test(operation)) {
    const Duration waited = Clock::now() - start;
    if (waited < std::min(spin_until, limit)) {
      std::this_thread::yield();
      continue;
    }
    Lock lock(mutex_);
    if (operation.is_done()) return;
    // Two ranks may each wait for the other to receive.
    if (!operation.is_task && operation.messages.front().is_send) mailbox_.buffer_offers(false);
    std::string report;
    if (waited >= limit && !failure_) {
      const std::string text = timeout_text(operation.describe(), limit, probed);
      if (!is_fatal) throw TimeoutError(text + ". It is still pending");
      fail_job(text, fmt::format("rank {} {}", rank_, text), true);
    } else if (waited >= next_report && !failure_) {
      report = with_statuses(
          fmt::format("still waiting after {:g} s for {}", in_seconds(next_report), operation.describe()),
          std::exchange(probed, {}));
      next_report = report_near(2 * next_report);
    } else if (is_fatal && !probed && waited >= next_report - answer_time) {
      probed = Clock::now();
      probe();
    }
    const bool is_moving = polls && wire_->has_bulk();
    if (is_moving) spin_until = waited + 50ms;
    lock.unlock();
    const Duration left = next_report - (is_fatal && !probed ? answer_time : 0s) - waited;
    std::uint32_t expected = Operation::kPending;
    operation.state.compare_exchange_strong(expected, Operation::kAwaited);
    try {
      if (!report.empty()) log(LogLevel::warning, report);
      sleep_while(operation.state, Operation::kAwaited,
                  is_moving ? 0ms
                  : polls   ? std::min<Duration>(waited / 32, 1ms)
                            : std::max<Duration>(left, 1ms));
    } catch (...) {
      // The caller's buffers may go with the exception.
      if (is_fatal) abort("it was interrupted");
      throw;
    }
  }
}

// For the rare waits around the job's end.
bool ProgressEngine::wait_locked(Lock& lock, Duration limit, const std::function<bool()>& is_ready) {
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

void ProgressEngine::probe() {
  for (int peer = 0; wire_ && peer < size_; ++peer) wire_->send(peer, {{FrameKind::probe}});
}

std::string ProgressEngine::pending_text() const {
  std::vector<std::string> items;
  items.reserve(pending_.size());
  for (const auto& [number, operation] : pending_) {
    if (!operation->on_message && operation->tag != kInternalTag)
      items.push_back(items.size() < kMostListed ? operation->describe() : "");
  }
  return list_some(std::move(items));
}

std::string ProgressEngine::with_pending(const std::string& text) const {
  const std::string pending = pending_text();
  return pending.empty() ? text : fmt::format("{}. Pending on rank {}: {}", text, rank_, pending);
}

std::string ProgressEngine::with_statuses(std::string text, std::optional<Clock::time_point> probed) const {
  std::vector<int> silent;
  std::map<std::string, std::vector<int>> by_pending;
  for (int peer = 0; probed && wire_ && peer < size_; ++peer) {
    if (wire_->has_ended(peer)) continue;
    (statuses_[peer].time < *probed ? silent : by_pending[statuses_[peer].pending]).push_back(peer);
  }
  if (!silent.empty()) text += fmt::format(". No answer from {}: frozen, or cut off", format_ranks(silent));
  if (const auto idle = by_pending.extract(""); !idle.empty())
    text += fmt::format(". Alive, with nothing pending: {}", format_ranks(idle.mapped()));
  text = with_pending(text);
  // In a large job, the few ranks that differ from the rest are the ones to look at.
  std::vector<std::pair<std::string, std::vector<int>>> groups(by_pending.begin(), by_pending.end());
  std::ranges::sort(groups, {},
                    [](const auto& its) { return std::pair(its.second.size(), its.second.front()); });
  std::vector<std::string> waiting;
  waiting.reserve(groups.size());
  for (const auto& [pending, ranks] : groups)
    waiting.push_back(fmt::format("Pending on {}: {}", format_ranks(ranks), pending));
  if (!waiting.empty()) text += ". " + list_some(std::move(waiting), ". ");
  if (auto unclaimed = mailbox_.unclaimed(); !unclaimed.empty())
    text += fmt::format(". Sent to rank {} and not asked for: {}", rank_, list_some(std::move(unclaimed)));
  return text;
}

std::string ProgressEngine::timeout_text(const std::string& awaited, Duration limit,
                                         std::optional<Clock::time_point> probed) const {
  return with_statuses(fmt::format("timed out after {:g} s waiting for {}", in_seconds(limit), awaited),
                       probed);
}

}  // namespace holdall::detail
