// Starting and completing operations, and the threads that take in frames.
#include "holdall/distributed/messages/progress_engine.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/distributed/messages/batch_scheduling.h"

namespace holdall::detail {
namespace {

using namespace std::chrono_literals;

// How long the others get to read why the job failed, before the connections close.
constexpr auto kAbortGrace = 250ms;
constexpr auto kHeartbeatInterval = 250ms;

}  // namespace

ProgressEngine::ProgressEngine(std::unique_ptr<distributed::Transport> transport, Clock::duration timeout,
                               std::size_t buffer_bytes, bool survives_losses)
    : rank_(transport ? transport->rank() : 0),
      size_(transport ? transport->size() : 1),
      timeout_(timeout),
      survives_losses_(survives_losses),
      wire_(size_ == 1
                ? nullptr
                : std::make_unique<Wire>(std::move(transport), buffer_bytes, survives_losses,
                                         [this](int peer, const Frame& frame) { on_frame(peer, frame); })),
      is_polled_(wire_ && wire_->is_polled()),
      mailbox_(
          rank_, wire_.get(), buffer_bytes,
          [this](const MessageRef& message, std::exception_ptr error) { finish(message, std::move(error)); }),
      statuses_(size_) {}

void ProgressEngine::start_threads() {
  if (!wire_) return;
  const Lock lock(mutex_);
  const BatchScheduling batch(!survives_losses_);
  progress_thread_ = std::thread(&ProgressEngine::run_progress_thread, shared_from_this());
  for (std::size_t inbox = 0; !is_polled_ && inbox < wire_->inboxes(); ++inbox)
    readers_.push_back({std::thread(&ProgressEngine::read_frames, shared_from_this(), inbox)});
}

void ProgressEngine::start(const OperationPointer& operation) {
  if (is_in_forked_child()) fail<Error>("a forked process cannot use its parent's process group");
  Lock lock(mutex_);
  if (failure_)
    fail<PeerError>("{} cannot start, as the job has failed: {}", operation->describe(), failure_text_);
  // The tasks that a leaving rank still waits for may need messages.
  if (operation->tag == kInternalTag ? has_left_ : is_leaving_)
    fail<Error>("{} cannot start, as the process group was destroyed", operation->describe());
  operation->number = ++last_number_;
  operation->is_task = static_cast<bool>(operation->task.agree);
  for (const OperationPointer& companion : operation->companions) companion->is_task = true;
  pending_.emplace(operation->number, operation);
  if (is_polled_ && !operation->is_task) last_start_ = Clock::now();
  try {
    operation->is_task ? enqueue(operation) : post_messages(operation);
  } catch (const std::exception& error) {
    fail_job(error.what(), fmt::format("rank {} failed: {}", rank_, error.what()), false);
  }
  settle(lock);
  const bool has_work = !ready_queues_.empty();
  lock.unlock();
  if (has_work) has_tasks_.notify_one();
}

void ProgressEngine::post_messages(const OperationPointer& operation) {
  // One more, so that it cannot complete while its messages are being posted.
  operation->unfinished = operation->messages.size() + 1;
  // Receives go first, so that the answers to the sends find them.
  for (const bool is_send : {false, true}) {
    for (std::size_t index = 0; index < operation->messages.size(); ++index) {
      if (operation->messages[index].is_send == is_send) mailbox_.post({operation, index});
    }
  }
  finish({operation}, nullptr);
}

void ProgressEngine::finish(const MessageRef& message, std::exception_ptr error) {
  Operation& operation = *message.operation;
  if (!operation.error) operation.error = std::move(error);
  if (--operation.unfinished != 0) return;
  if (operation.error || !operation.on_message) return complete(operation, operation.error);
  due_.push_back(message.operation);
}

void ProgressEngine::complete(Operation& operation, std::exception_ptr error) {
  const auto kept = pending_.extract(operation.number);
  for (const OperationPointer& companion : std::exchange(operation.companions, {}))
    complete(*companion, error);
  operation.error = error || !operation.outcome ? std::move(error) : operation.outcome();
  operation.outcome = nullptr;
  operation.on_message = nullptr;
  operation.task = {};
  operation.keep.reset();
  if (operation.state.exchange(Operation::kDone) == Operation::kAwaited) wake_sleepers(operation.state);
}

void ProgressEngine::settle(Lock& lock) {
  while (!due_.empty()) {
    const OperationPointer operation = std::move(due_.front());
    due_.pop_front();
    operation->is_running = true;
    lock.unlock();
    bool goes_on = false;
    std::exception_ptr error;
    try {
      goes_on = operation->on_message();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    operation->is_running = false;
    goes_on && !failure_ ? post_messages(operation) : complete(*operation, failure_ ? failure_ : error);
  }
  if (wire_) check_links();
}

bool ProgressEngine::poll(Lock& lock) {
  if (!is_polled_) return false;
  const bool has_moved = wire_->poll();
  // A waiting thread must learn of a broken link before it can take that for a rank that left.
  check_links();
  settle(lock);
  return has_moved;
}

bool ProgressEngine::test(const Operation& operation) {
  if (is_polled_ && !operation.is_task && !operation.is_done() && !is_in_forked_child()) {
    Lock lock(mutex_);
    poll(lock);
  }
  return operation.is_done();
}

void ProgressEngine::on_frame(int peer, const Frame& frame) {
  if (failure_ || has_left_) return;
  const bool is_mere_loss = survives_losses_ && frame.header.kind == FrameKind::abort;
  switch (is_mere_loss ? FrameKind::bye : frame.header.kind) {
    case FrameKind::probe: return wire_->send(peer, {{FrameKind::status}, pending_text()});
    case FrameKind::status: statuses_[peer] = {Clock::now(), printable(frame.text)}; return;
    case FrameKind::task_counts: return on_task_counts(peer, frame.body);
    case FrameKind::bye:
      wire_->send(peer, {{FrameKind::bye}});
      fail_tasks_without(peer);
      return mailbox_.on_leave();
    case FrameKind::abort: {
      const std::string reason = printable(frame.text);
      return fail_job(with_pending(reason), reason, frame.header.is_timeout != 0);
    }
    default: return mailbox_.on_frame(peer, frame);
  }
}

void ProgressEngine::read_frames(std::size_t inbox) {
  Lock lock(mutex_);
  for (bool goes_on = true; goes_on;) {
    goes_on = wire_->read(inbox, lock);
    check_links();
    settle(lock);
  }
  readers_[inbox].has_ended = true;
}

void ProgressEngine::run_progress_thread() {
  Lock lock(mutex_);
  auto last_buffering = Clock::now();
  auto last_heartbeat = Clock::now();
  while (!is_stopping_ && !failure_) {
    const bool has_moved = poll(lock);
    const auto now = Clock::now();
    if (now - last_buffering >= 10ms && !is_leaving_ && !failure_) {
      mailbox_.buffer_offers(true);
      last_buffering = now;
    }
    if (now - last_heartbeat >= kHeartbeatInterval) {
      wire_->send_heartbeat();
      last_heartbeat = now;
    }
    settle(lock);
    if (failure_ || is_stopping_) break;
    Clock::duration pause = 20ms;
    if (is_polled_) {
      const bool has_messages =
          std::ranges::any_of(pending_, [](const auto& item) { return !item.second->is_task; });
      if (has_messages || now - last_start_ < 1s) pause = 1ms;
      if (wire_->has_bulk()) pause = 100us;
    }
    if (has_moved) {
      // Callers must get their turn.
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    } else {
      is_ending_.wait_for(lock, pause);
    }
  }
  if (failure_) wait_locked(lock, kAbortGrace, [&] { return wire_->have_all_ended(); });
  wire_->close();
  if (failure_) end_if_a_task_is_stuck(lock);
}

}  // namespace holdall::detail
