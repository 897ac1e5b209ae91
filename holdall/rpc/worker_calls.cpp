// Making calls, and answering them.
#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/rpc/call_deadline.h"
#include "holdall/rpc/faults.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

constexpr double kLongestTimeout = 1e8;
constexpr CallDeadline::Time kNoDeadline = CallDeadline::kNone;

}  // namespace

void check_timeout(double timeout) {
  if (timeout != -1 && !(timeout >= 0))
    fail("a timeout is in seconds, with -1 for the default and 0 for none, and cannot be {}", timeout);
}

void WorkerState::check_running() const {
  if (fork_depth_ != fork_depth()) throw Error("a forked process cannot use its parent's RPC worker");
  if (has_ended_) throw Error("RPC has been shut down");
}

int WorkerState::rank_of(const rpc::Callee& callee) const {
  check_running();
  if (const int* rank = std::get_if<int>(&callee)) {
    if (*rank < 0 || *rank >= std::ssize(workers_))
      fail<Error>("there is no worker of rank {}; the ranks are 0 to {}", *rank, workers_.size() - 1);
    return *rank;
  }
  const std::string& name =
      callee.index() == 0 ? std::get<0>(callee) : std::get<rpc::WorkerInfo>(callee).name;
  if (const auto found = ranks_.find(name); found != ranks_.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(workers_.size());
  for (const rpc::WorkerInfo& worker : workers_) names.push_back(worker.name);
  fail<Error>("there is no worker {}; there are {}", quote(name), quote_some(names));
}

rpc::Message WorkerState::pack(int peer, const Envelope& envelope) {
  const std::size_t bytes = measure(envelope, limits_, [&](const rpc::RRef& reference) {
    if (Fork::of(reference).worker.get() != this) fail("{} belongs to another job", reference.to_string());
  });
  return encode(envelope, bytes, [&](const rpc::RRef& reference) {
    ForkName name = Fork::of(reference).name;
    name.fork = new_id();
    // The owner hears this before the release of the fork that it comes from, so the value outlives the
    // journey.
    send(static_cast<int>(name.owner), {.kind = MessageKind::fork, .fields = {name.value, name.fork, peer}});
    return name;
  });
}

void WorkerState::send(int peer, rpc::Message message) {
  if (peer == rank_) return deliver(peer, std::move(message));
  try {
    agent_->send(peer, std::move(message));
  } catch (const std::exception& error) {
    lose(peer, error.what());
  }
}

rpc::Future WorkerState::request(int peer, Envelope& envelope, double timeout) {
  check_running();
  check_timeout(timeout);
  if (timeout == -1) {
    timeout = rpc_timeout_;
    if (const auto left = rpc::time_left())
      timeout = std::max(1e-6, timeout == 0 ? *left : std::min(timeout, *left));
  }
  if (timeout > kLongestTimeout) timeout = 0;
  Pending call{
      .peer = peer,
      .function = envelope.kind == MessageKind::fetch ? "to_here" : envelope.fields.front().as<std::string>(),
      .timeout = timeout,
      .deadline = timeout == 0 ? kNoDeadline : Clock::now() + to_nanoseconds(timeout)};
  rpc::Future future = call.future;
  FutureState::of(future).pool = pool_;
  envelope.id = new_id();
  envelope.timeout_microseconds =
      std::chrono::ceil<std::chrono::microseconds>(to_nanoseconds(timeout)).count();
  rpc::Message message = pack(peer, envelope);
  ++activity_;
  {
    const Lock lock(mutex_);
    check_running();
    if (const std::string& loss = peers_[peer].loss; !loss.empty()) {
      future.set_exception(std::make_exception_ptr(
          PeerError(fmt::format("{}, so {} cannot be called", loss, quote(call.function)))));
      return future;
    }
    if (timeout != 0) deadlines_.emplace(call.deadline, envelope.id);
    if (call.deadline < next_housework_) housework_.notify_one();
    pending_.emplace(envelope.id, std::move(call));
  }
  send(peer, std::move(message));
  return future;
}

void WorkerState::finish(int peer, std::uint64_t id, rpc::Value value, const std::exception_ptr& error) {
  Lock lock(mutex_);
  const auto found = pending_.find(id);
  if (found == pending_.end() || found->second.peer != peer) return;
  auto call = pending_.extract(found);
  deadlines_.erase({call.mapped().deadline, id});
  // The future's callbacks may make more calls, so the worker must not seem idle before they are queued.
  ++settling_;
  lock.unlock();
  FutureState::settle(call.mapped().future, std::move(value), error);
  --settling_;
}

void WorkerState::fail_calls(int peer, const std::function<std::exception_ptr(const Pending&)>& error_for) {
  std::map<std::uint64_t, Pending> failed;
  {
    const Lock lock(mutex_);
    for (const auto& [id, call] : pending_) {
      if (peer == -1 || call.peer == peer) failed.emplace(id, call);
    }
  }
  for (const auto& [id, call] : failed) finish(call.peer, id, {}, error_for(call));
}

void WorkerState::expire_calls() {
  while (true) {
    Lock lock(mutex_);
    if (deadlines_.empty() || deadlines_.begin()->first > Clock::now()) return;
    const std::uint64_t id = deadlines_.begin()->second;
    const Pending call = pending_.at(id);
    lock.unlock();
    finish(call.peer, id, {},
           std::make_exception_ptr(TimeoutError(fmt::format(
               "timed out after {:.3g} s waiting for {} on {} (rank {}), which may still be running it",
               call.timeout, quote(call.function), workers_[call.peer].name, call.peer))));
  }
}

void WorkerState::deliver(int peer, rpc::Message message) {
  if (peer < 0 || peer >= std::ssize(workers_)) fail("a message cannot come from rank {}", peer);
  {
    const Lock lock(mutex_);
    if (has_ended_ || !peers_[peer].loss.empty()) return;
    peers_[peer].silent_ticks = 0;
  }
  try {
    dispatch(peer, decode(std::move(message), limits_, [&](const ForkName& name) {
               if (name.owner >= workers_.size()) fail("an RRef has no owner");
               return Fork::hold(shared_from_this(), name);
             }));
  } catch (const std::exception& error) {
    const std::string reason =
        fmt::format("a message from {} cannot be read: {}", workers_[peer].name, error.what());
    if (peer != rank_) send(peer, {.kind = MessageKind::bye, .fields = {printable(reason)}});
    lose(peer, reason);
  }
}

void WorkerState::run_later(std::function<void()> task) {
  if (!pool_->post(task)) task();
}

void WorkerState::dispatch(int peer, Envelope envelope) {
  const auto field = [&](std::size_t index) { return envelope.fields.at(index).as<std::uint64_t>(); };
  std::optional<rpc::Future> kept;
  switch (envelope.kind) {
    case MessageKind::result: return finish(peer, envelope.id, std::move(envelope.args.at(0)), nullptr);
    case MessageKind::failure:
      return finish(peer, envelope.id, {}, fault_from(envelope.fields, workers_[peer]));
    case MessageKind::fork: return on_fork(field(0), field(1), envelope.fields.at(2).as<int>());
    case MessageKind::release: return on_release(field(0), field(1));
    case MessageKind::ping: news_of_calls_ += envelope.fields.at(0).as<bool>() ? 1 : 0; return;
    case MessageKind::wave: {
      const Lock lock(mutex_);
      return peers_[peer].waves.push_back(envelope.fields.at(0).as<bool>());
    }
    case MessageKind::bye: {
      const auto& reason = envelope.fields.at(0).as<std::string>();
      return lose(peer, reason.empty() ? "it shut down" : reason, reason.empty());
    }
    // These two find their value here, as a release may follow at once.
    case MessageKind::fetch: kept = value_of(field(0)); break;
    case MessageKind::create: kept = on_create(peer, field(1), field(2)); break;
    case MessageKind::call: break;
  }
  const double timeout = static_cast<double>(envelope.timeout_microseconds) / 1e6;
  const auto deadline =
      timeout == 0 || timeout > kLongestTimeout ? kNoDeadline : Clock::now() + to_nanoseconds(timeout);
  ++activity_;
  const std::optional<rpc::Future> object = object_awaited_by(envelope);
  std::function<void()> task = [self = shared_from_this(), peer, envelope = std::move(envelope), deadline,
                                kept]() mutable { self->serve(peer, envelope, deadline, kept); };
  if (!object) return run_later(std::move(task));
  object->add_done_callback(
      [self = shared_from_this(), task = std::move(task)](const rpc::Future&) { self->run_later(task); });
}

// A method's call holds no thread while its object is being made.
std::optional<rpc::Future> WorkerState::object_awaited_by(const Envelope& envelope) {
  if (envelope.kind == MessageKind::fetch || envelope.args.empty() ||
      !envelope.args.front().is<rpc::RRef>() || envelope.fields.at(0).as<std::string>() != kCallMethod)
    return {};
  const auto& reference = envelope.args.front().as<rpc::RRef>();
  if (!reference.is_owner()) return {};
  rpc::Future value = value_of(Fork::of(reference).name.value);
  return value.done() ? std::nullopt : std::optional(std::move(value));
}

void WorkerState::serve(int peer, Envelope& envelope, Clock::time_point deadline,
                        const std::optional<rpc::Future>& kept) {
  const auto reply = [self = shared_from_this(), peer, id = envelope.id](const rpc::Future& done) {
    self->answer(peer, id, done);
  };
  if (kept && envelope.kind == MessageKind::fetch) return kept->add_done_callback(reply);
  // The result may be a view of the arguments.
  const auto call = std::make_shared<const rpc::Call>(
      rpc::Call{std::move(envelope.args), std::move(envelope.kwargs), workers_[peer], kept.has_value()});
  rpc::Future outcome;
  const bool is_late = deadline != kNoDeadline && Clock::now() >= deadline;
  try {
    const CallDeadline until(deadline);
    check_running();
    const auto& name = envelope.fields.at(0).as<std::string>();
    if (kept)
      FutureState::of(*kept).call = fmt::format("the call of {} from {}", quote(name), workers_[peer].name);
    if (is_late)
      fail<TimeoutError>("the time for {} passed before a thread was free, so it did not run", quote(name));
    auto function = functions_.find(name);
    if (!function) function = rpc::Functions::global().find(name);
    if (!function)
      fail<Error>("no function {} is exposed{}", quote(name),
                  suggestion(name, rpc::Functions::global().names()));
    outcome = (*function)(*call);
  } catch (...) {
    outcome.set_exception(std::current_exception());
  }
  outcome.add_done_callback([reply, kept, call, is_late](const rpc::Future& done) {
    if (!kept) return reply(done);
    FutureState::settle(*kept, FutureState::of(done).value, FutureState::of(done).error);
    // This answer may overtake the caller's own timeout, and must not confirm a call that never ran.
    reply(is_late ? done : rpc::Future::completed({}));
  });
}

void WorkerState::answer(int peer, std::uint64_t id, const rpc::Future& outcome) {
  rpc::Message message;
  try {
    const rpc::Value& value = outcome.value();
    using ObjectPointer = std::shared_ptr<rpc::Object>;
    Envelope result{.kind = MessageKind::result, .id = id};
    result.args.push_back(value.is<ObjectPointer>() && value.as<ObjectPointer>()
                              ? value.as<ObjectPointer>()->to_data()
                              : value);
    message = pack(peer, result);
  } catch (...) {
    message = pack(
        peer, {.kind = MessageKind::failure, .id = id, .fields = fault_fields(std::current_exception())});
  }
  if (!has_ended_) send(peer, std::move(message));
}

}  // namespace holdall::detail
