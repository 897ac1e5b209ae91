// The workers that run collectives. There is one for each group that has a collective in progress.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/distributed/messages/batch_scheduling.h"
#include "holdall/distributed/messages/progress_engine.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

// An engine's own error seldom names a rank, so a lost link or a peer's abort gets this long to explain it.
constexpr auto kExplanationGrace = 1s;
constexpr auto kStuckTaskGrace = 5s;

struct TaskCount {
  std::uint64_t context;
  std::uint64_t count;
};

std::exception_ptr peer_left(int peer, const Operation& operation) {
  return std::make_exception_ptr(
      PeerError(fmt::format("rank {} left the job, so {} cannot complete", peer, operation.describe())));
}

}  // namespace

void ProgressEngine::enqueue(const OperationPointer& operation) {
  if (wire_ && wire_->has_any_ended() && operation->members) {
    const std::vector<int>& members = *operation->members;
    const auto gone = std::ranges::find_if(
        members, [&](int member) { return member != rank_ && wire_->has_ended(member); });
    if (gone != members.end()) return complete(*operation, peer_left(*gone, *operation));
  }
  TaskQueue& queue = queues_[operation->context];
  operation->position = queue.started++;
  queue.waiting.push_back(operation);
  if (std::exchange(queue.is_active, true)) return;
  ready_queues_.push_back(&queue);
  if (idle_workers_ >= ready_queues_.size()) return;
  const BatchScheduling batch;
  Thread& worker = workers_.emplace_back(Thread{.has_ended = true});
  worker.thread = std::thread(&ProgressEngine::run_worker, shared_from_this(), std::ref(worker));
  worker.has_ended = false;
  ++idle_workers_;
}

void ProgressEngine::run_worker(Thread& self) {
  Lock lock(mutex_);
  while (true) {
    has_tasks_.wait(lock, [&] { return is_stopping_ || !ready_queues_.empty(); });
    if (ready_queues_.empty()) break;
    --idle_workers_;
    TaskQueue& queue = *ready_queues_.front();
    ready_queues_.pop_front();
    if (!ready_queues_.empty()) has_tasks_.notify_one();
    for (; !queue.waiting.empty(); queue.waiting.pop_front()) {
      if (!queue.waiting.front()->is_done()) run_task(lock, *queue.waiting.front());
    }
    queue.is_active = false;
    ++idle_workers_;
  }
  self.has_ended = true;
}

// Until the ranks have agreed, another thread may complete the operation with an error.
void ProgressEngine::run_task(Lock& lock, Operation& operation) {
  BlockingTask task = std::exchange(operation.task, {});
  std::exception_ptr error;
  std::optional<std::string> fault;
  const auto run_unlocked = [&](const std::function<void()>& step) {
    lock.unlock();
    try {
      step();
    } catch (const std::exception& thrown) {
      error = std::current_exception();
      const bool is_refused = dynamic_cast<const ValueError*>(&thrown) != nullptr ||
                              dynamic_cast<const PeerError*>(&thrown) != nullptr;
      if (operation.is_running || !is_refused) fault = thrown.what();
    }
    lock.lock();
  };
  run_unlocked(task.agree);
  if (!error && task.run && !operation.is_done()) {
    operation.is_running = true;
    run_unlocked(task.run);
  }
  if (fault && !operation.is_done()) {
    if (!failure_) probe();
    wait_locked(lock, wire_ ? kExplanationGrace : 0s, [&] { return failure_ || operation.is_done(); });
    if (!operation.is_done())
      fail_job_here(fmt::format("in {}: {}", operation.describe(), printable(*fault)));
  }
  operation.is_running = false;
  if (!operation.is_done()) complete(operation, failure_ ? failure_ : error);
  // It may hold the last reference to an engine's communicator, whose end can take a while.
  run_unlocked([&] { task = {}; });
}

OperationPointer ProgressEngine::start_transfer(std::uint64_t context, std::vector<Message> messages,
                                                std::shared_ptr<const void> keep) {
  auto operation = std::make_shared<Operation>();
  operation->context = context;
  operation->tag = kInternalTag;
  operation->messages = std::move(messages);
  operation->describe = [] { return "a part of a collective"; };
  operation->keep = std::move(keep);
  start(operation);
  return operation;
}

void ProgressEngine::finish_transfer(Operation& transfer) {
  while (!test(transfer)) {
    std::uint32_t expected = Operation::kPending;
    transfer.state.compare_exchange_strong(expected, Operation::kAwaited);
    sleep_while(transfer.state, Operation::kAwaited, is_polled_ ? 50us : 1s);
  }
  if (transfer.error) std::rethrow_exception(transfer.error);
}

// A rank may leave while others still finish a collective that it has done. These counts tell them so.
void ProgressEngine::send_task_counts(int peer) {
  std::vector<TaskCount> counts;
  counts.reserve(queues_.size());
  for (const auto& [context, queue] : queues_) counts.push_back({context, queue.started});
  for (auto rest = std::as_bytes(std::span(counts)); !rest.empty();) {
    const std::size_t bytes = std::min(rest.size(), kLeastFrameBody);
    wire_->send(peer, {.header = {FrameKind::task_counts}, .body = rest.first(bytes)});
    rest = rest.subspan(bytes);
  }
}

void ProgressEngine::on_task_counts(int peer, std::span<const std::byte> body) {
  for (TaskCount item{}; body.size() >= sizeof item; body = body.subspan(sizeof item)) {
    std::memcpy(&item, body.data(), sizeof item);
    task_counts_[peer][item.context] = item.count;
  }
}

void ProgressEngine::fail_tasks_without(int peer) {
  std::map<std::uint64_t, std::uint64_t>& counts = task_counts_[peer];
  for (const auto& [number, operation] : std::map(pending_)) {
    if (operation->is_task && operation->members && !operation->is_running &&
        std::ranges::binary_search(*operation->members, peer) &&
        operation->position >= counts[operation->context])
      complete(*operation, peer_left(peer, *operation));
  }
  task_counts_.erase(peer);
}

// MPI cannot cancel a blocking collective. To go on would let it write to arrays that the program has freed.
void ProgressEngine::end_if_a_task_is_stuck(Lock& lock) {
  const auto is_free = [&] {
    return std::ranges::none_of(
        pending_, [](const auto& item) { return item.second->is_task && item.second->is_running; });
  };
  if (wait_locked(lock, kStuckTaskGrace, is_free)) return;
  fmt::print(stderr, "{}{}. The engine cannot stop its collective, so the process ends\n", rank_prefix(rank_),
             failure_text_);
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace holdall::detail
