// The graceful shutdown. In each wave every worker waits until it is idle, and tells all whether it has had a
// call since its last wave. After a wave in which none had, no call is left anywhere.
#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {

// A function's future does not count here. Its caller waits for it, unless it has given up or is lost.
bool WorkerState::is_idle() {
  const Lock lock(mutex_);
  return pending_.empty() && settling_ == 0 && pool_->is_idle();
}

std::string WorkerState::missing_from_wave() {
  const Lock lock(mutex_);
  std::vector<std::string> missing;
  for (const auto& [name, rank] : workers_) {
    if (peers_[rank].waves.empty() && peers_[rank].loss.empty())
      missing.push_back(fmt::format("{} (rank {})", name, rank));
  }
  return detail::join(missing);
}

bool WorkerState::end_wave() {
  const Lock lock(mutex_);
  bool all_are_quiet = true;
  for (Peer& peer : peers_) {
    if (peer.waves.empty()) continue;
    all_are_quiet = all_are_quiet && peer.waves.front();
    peer.waves.pop_front();
  }
  return all_are_quiet;
}

void WorkerState::wait_until_all_are_quiet(double timeout, bool makes_waves) {
  auto since = Clock::now();
  std::uint64_t seen = activity_ + news_of_calls_;
  const auto wait_for = [&](const std::function<std::string()>& awaited) {
    const auto start = Clock::now();
    for (std::string what; !has_ended_ && !(what = awaited()).empty();) {
      const std::uint64_t calls = activity_ + news_of_calls_;
      if (timeout == -1 && std::exchange(seen, calls) != calls) since = Clock::now();
      const double limit = timeout == -1 ? idle_shutdown_seconds : timeout;
      if (limit != 0 && std::chrono::duration<double>(Clock::now() - since).count() > limit)
        fail<TimeoutError>("the shutdown timed out after {:g} s{} waiting for {}", limit,
                           timeout == -1 ? " without a call," : "", what);
      pause_for(std::clamp<Clock::duration>((Clock::now() - start) / 8, std::chrono::microseconds(100),
                                            std::chrono::milliseconds(20)));
    }
  };
  if (!makes_waves) wait_for([] { return "another thread's shutdown"; });
  while (!has_ended_) {
    if (!has_sent_wave_) {
      std::uint64_t activity = 0;
      wait_for([&] {
        activity = activity_;
        return is_idle() ? "" : "this worker's own calls and functions";
      });
      const bool is_quiet = std::exchange(activity_at_wave_, activity) == activity && activity == activity_;
      for (int peer = 0; peer < std::ssize(workers_); ++peer)
        send(peer, {.kind = MessageKind::wave, .fields = {is_quiet}});
      has_sent_wave_ = true;
    }
    wait_for([&] { return missing_from_wave(); });
    has_sent_wave_ = false;
    if (end_wave()) return;
  }
}

void WorkerState::excuse(int peer) {
  const Lock lock(mutex_);
  peers_.at(peer).is_excused = true;
}

void WorkerState::shutdown(bool graceful, double timeout) {
  check_timeout(timeout);
  if (!is_running()) return;
  if (!graceful) return close("it shut down abruptly");
  if (pool_->owns_this_thread())
    throw Error("a graceful shutdown waits for all functions, so it cannot be called from one");
  const std::thread::id own = std::this_thread::get_id();
  std::thread::id first;
  try {
    wait_until_all_are_quiet(timeout, shutting_thread_.compare_exchange_strong(first, own) || first == own);
  } catch (...) {
    close("it gave up waiting for a graceful shutdown");
    throw;
  }
  if (has_ended_) return;
  Lock lock(mutex_);
  const std::vector<Peer> peers = peers_;
  lock.unlock();
  close("");
  std::vector<std::string> losses;
  for (const Peer& peer : peers) {
    if (peer.loss.empty() || peer.left_gracefully) continue;
    peer.is_excused ? log(LogLevel::warning, peer.loss + "; the job went on without it")
                    : losses.push_back(peer.loss);
  }
  if (!losses.empty()) throw PeerError("the others have shut down, but " + detail::join(losses, "; "));
}

}  // namespace holdall::detail
