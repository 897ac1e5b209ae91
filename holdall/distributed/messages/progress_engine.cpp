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

constexpr std::size_t kEagerWindow = std::size_t{1} << 20;
// How long the others get to read why the job failed, before the connections close.
constexpr auto kLastWords = 250ms;

}  // namespace

Engine::Engine(std::unique_ptr<distributed::Transport> transport, Clock::duration timeout,
               std::size_t buffer_bytes)
    : rank_(transport ? transport->rank() : 0),
      size_(transport ? transport->size() : 1),
      timeout_(timeout),
      wire_(size_ == 1
                ? nullptr
                : std::make_unique<Wire>(std::move(transport), std::min(kEagerWindow, buffer_bytes),
                                         [this](int peer, const Frame& frame) { on_frame(peer, frame); })),
      is_polled_(wire_ && wire_->is_polled()),
      mailbox_(rank_, wire_.get(), buffer_bytes,
               [this](const Ticket& ticket, std::exception_ptr error) { finish(ticket, std::move(error)); }),
      statuses_(size_) {}

void Engine::start_threads() {
  if (!wire_) return;
  const Lock lock(mutex_);
  const PoliteThreads polite;
  housekeeper_ = std::thread(&Engine::keep_house, shared_from_this());
  readers_.resize(is_polled_ ? 0 : size_);
  for (int peer = 0; peer < std::ssize(readers_); ++peer) {
    readers_[peer].has_ended = true;
    if (peer == rank_) continue;
    readers_[peer].thread = std::thread(&Engine::read_frames, shared_from_this(), peer);
    readers_[peer].has_ended = false;
  }
}

void Engine::start(const OperationPointer& operation) {
  if (is_in_forked_child()) fail<Error>("a forked process cannot use its parent's process group");
  Lock lock(mutex_);
  if (failure_)
    fail<PeerError>("{} cannot start, as the job has failed: {}", describe(*operation), failure_text_);
  if (is_leaving_) fail<Error>("{} cannot start, as the process group was destroyed", describe(*operation));
  operation->number = ++last_number_;
  pending_.emplace(operation->number, operation);
  if (is_polled_) last_start_ = Clock::now();
  try {
    post_round(operation);
  } catch (const std::exception& error) {
    fail_job(error.what(), fmt::format("rank {} failed: {}", rank_, error.what()), false);
  }
  settle(lock);
}

void Engine::post_round(const OperationPointer& operation) {
  // One more, so that the round cannot end while it is being posted.
  operation->unfinished = operation->round.size() + 1;
  // Receives go first, so that the answers to the sends find them.
  for (const bool is_send : {false, true}) {
    for (std::size_t index = 0; index < operation->round.size(); ++index) {
      if (operation->round[index].is_send == is_send) mailbox_.post({operation, index});
    }
  }
  finish({operation, operation->round.size()}, nullptr);
}

void Engine::finish(const Ticket& ticket, std::exception_ptr error) {
  Operation& operation = *ticket.operation;
  if (ticket.index < operation.round.size()) ticket.message().is_finished = true;
  if (!operation.error) operation.error = std::move(error);
  if (--operation.unfinished != 0) return;
  if (operation.error || (operation.steps.empty() && !operation.is_held)) return complete(operation);
  if (!operation.steps.empty()) return due_.push_back(ticket.operation);
  // Like a running step, its holder uses the buffers until it gives them back.
  operation.is_stepping = true;
  operation.is_agreed = true;
}

void Engine::take_back(Operation& operation, std::exception_ptr error) {
  const Lock lock(mutex_);
  if (!operation.is_agreed || operation.is_done()) return;
  operation.is_stepping = false;
  operation.error = failure_ ? failure_ : std::move(error);
  complete(operation);
}

void Engine::complete(Operation& operation) {
  const auto kept = pending_.extract(operation.number);
  operation.steps.clear();
  operation.keep.reset();
  if (operation.state.exchange(Operation::kDone) == Operation::kAwaited) wake_sleepers(operation.state);
}

void Engine::settle(Lock& lock) {
  while (!due_.empty()) {
    const OperationPointer operation = std::move(due_.front());
    due_.pop_front();
    operation->is_stepping = true;
    lock.unlock();
    Round round;
    std::exception_ptr error;
    try {
      round = operation->steps.front()();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    operation->is_stepping = false;
    if (!operation->repeats || round.empty()) operation->steps.pop_front();
    operation->error = failure_ ? failure_ : error;
    operation->round = std::move(round);
    if (!operation->repeats) --operation->tag;
    operation->error ? complete(*operation) : post_round(operation);
  }
  if (wire_) check_links();
}

bool Engine::poll(Lock& lock) {
  if (!is_polled_) return false;
  const bool has_moved = wire_->poll();
  settle(lock);
  return has_moved;
}

bool Engine::test(const Operation& operation) {
  if (is_polled_ && !operation.is_done() && !is_in_forked_child()) {
    Lock lock(mutex_);
    poll(lock);
  }
  return operation.is_done();
}

void Engine::on_frame(int peer, const Frame& frame) {
  if (failure_ || has_left_) return;
  const bool is_mere_loss = survives_losses_ && frame.header.kind == FrameKind::abort;
  switch (is_mere_loss ? FrameKind::bye : frame.header.kind) {
    case FrameKind::probe: return wire_->send(peer, {{FrameKind::status}, pending_text()});
    case FrameKind::status: statuses_[peer] = {Clock::now(), printable(frame.text)}; return;
    case FrameKind::bye: wire_->send(peer, {{FrameKind::bye}}); return mailbox_.on_leave();
    case FrameKind::abort: {
      const std::string reason = printable(frame.text);
      return fail_job(with_pending(reason), reason, frame.header.note != 0);
    }
    default: return mailbox_.on_frame(peer, frame);
  }
}

void Engine::read_frames(int peer) {
  Lock lock(mutex_);
  for (bool goes_on = true; goes_on;) {
    goes_on = wire_->read(peer, lock);
    // A waiting thread must learn of a broken link before it can take that for a rank that left.
    check_links();
    settle(lock);
  }
  readers_[peer].has_ended = true;
}

void Engine::keep_house() {
  Lock lock(mutex_);
  auto last_buffering = Clock::now();
  while (!is_stopping_ && !failure_) {
    if (poll(lock)) {
      // Callers must get their turn.
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
      continue;
    }
    const auto now = Clock::now();
    if (now - last_buffering >= 10ms && !is_leaving_ && !failure_) {
      mailbox_.buffer_offers(true);
      last_buffering = now;
    }
    settle(lock);
    if (failure_) break;
    const bool is_busy = is_polled_ && (!pending_.empty() || now - last_start_ < 1s);
    housework_.wait_for(lock, !is_busy && !(is_polled_ && wire_->has_bulk()) ? 20ms
                              : wire_->has_bulk()                            ? 100us
                                                                             : 1ms);
  }
  if (failure_) wait_locked(lock, kLastWords, [&] { return all_have_ended(); });
  wire_->close();
}

}  // namespace holdall::detail
