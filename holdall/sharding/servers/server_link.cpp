#include "holdall/sharding/servers/server_link.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/rpc/future_state.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

constexpr int kDefaultStaleness = 2;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<int> ranks_of(const rpc::Worker& worker, const std::vector<std::string>& names) {
  std::vector<int> ranks;
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) fail("the worker {} is given twice", quote(name));
    ranks.push_back(worker.get_worker_info(name).id);
  }
  return ranks;
}

}  // namespace

ServerLink::ServerLink(rpc::Worker worker, const RemoteOptions& options)
    : worker_(std::move(worker)),
      options_(options),
      team_{ranks_of(worker_, options.servers), ranks_of(worker_, options.trainers), options.mode,
            options.staleness.value_or(options.mode == UpdateMode::sync ? 0 : kDefaultStaleness)} {
  check_plain_name(options.name, "the tables' name");
  if (options.servers.empty()) fail("remote tables need at least one server");
  if (team_.staleness < 0) fail("the staleness must not be negative, and is {}", team_.staleness);
  if (options.mode == UpdateMode::sync && team_.staleness != 0) fail("a staleness needs the mode async");
  for (const double seconds : {options.timeout, options.retry_after}) {
    if (!(seconds > 0)) fail("timeout and retry_after must be positive");
  }
  for (const rpc::WorkerInfo& other : worker_.workers()) {
    if (options.trainers.empty() && std::ranges::count(team_.server_ranks, other.id) == 0)
      team_.trainer_ranks.push_back(other.id);
  }
  std::ranges::sort(team_.trainer_ranks);
  if (const rpc::WorkerInfo& own = worker_.get_worker_info();
      !std::ranges::binary_search(team_.trainer_ranks, own.id))
    fail("{} opens the tables, so it must be among their trainers", own.name);
  team_.excuse_trainers(WorkerState::of(worker_));
}

std::string ServerLink::server_label(std::size_t server) const {
  return fmt::format("{} (rank {})", options_.servers[server], team_.server_ranks[server]);
}

void ServerLink::await_servers() const {
  const auto start = std::chrono::steady_clock::now();
  const double limit = std::min(options_.timeout, 60.0);
  for (std::size_t server = 0; server < options_.servers.size();) {
    try {
      // A server refuses the empty name, and any other worker the function.
      worker_.rpc_sync(team_.server_ranks[server], std::string(kServerPrefix) + "open", {""}, {},
                       options_.timeout);
    } catch (const ValueError&) {
      ++server;
    } catch (const rpc::RemoteFailure&) {
      if (seconds_since(start) > limit)
        fail<TimeoutError>("timed out after {:g} s waiting for {} to start a ParameterServer", limit,
                           server_label(server));
      pause_for(std::chrono::milliseconds(5));
    }
  }
}

rpc::Future ServerLink::send(const Calls& calls, std::size_t server, double timeout) const {
  rpc::Future future =
      worker_.rpc_async(team_.server_ranks[calls.first_server + server],
                        std::string(kServerPrefix) + calls.function, calls.arguments[server], {}, timeout);
  // The first error of a batch of calls speaks for the others, so those are not logged.
  FutureState::of(future).call.clear();
  return future;
}

ServerLink::Calls ServerLink::start(std::string function, std::vector<rpc::List> arguments, bool may_repeat,
                                    std::size_t first_server) const {
  Calls calls{std::move(function), std::move(arguments), {}, may_repeat, first_server};
  // One message past a limit must not let the other servers act alone.
  for (rpc::List& its : calls.arguments) {
    its.emplace(its.begin(), options_.name);
    Envelope envelope{.kind = MessageKind::call,
                      .fields = {std::string(kServerPrefix) + calls.function},
                      .args = std::move(its)};
    measure(envelope, WorkerState::of(worker_).limits(), [](const rpc::RRef&) {});
    its = std::move(envelope.args);
  }
  for (std::size_t server = 0; server < calls.arguments.size(); ++server) {
    calls.futures.push_back(send(
        calls, server, may_repeat ? std::min(options_.retry_after, options_.timeout) : options_.timeout));
  }
  return calls;
}

void ServerLink::check_servers() const {
  for (const int rank : team_.server_ranks) {
    if (const std::string loss = WorkerState::of(worker_).loss_of(rank); !loss.empty()) throw PeerError(loss);
  }
}

rpc::Value ServerLink::await(Calls& calls, std::size_t server,
                             std::chrono::steady_clock::time_point start) const {
  for (double patience = 2 * options_.retry_after;; patience *= 2) {
    try {
      // Another server's loss must show at once, though this one waits for trainers that have met it.
      while (!calls.futures[server].wait_for(0.1)) check_servers();
      return calls.futures[server].value();
    } catch (const TimeoutError&) {
      const double left = options_.timeout - seconds_since(start);
      if (!calls.may_repeat || left <= 0) break;
      calls.futures[server] = send(calls, server, std::min(patience, left));
    }
  }
  server += calls.first_server;
  std::string status = "It does not answer";
  try {
    status = "There, " + worker_
                             .rpc_sync(team_.server_ranks[server], std::string(kServerPrefix) + "status",
                                       {options_.name}, {}, 2)
                             .as<std::string>();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
  }
  fail<TimeoutError>("timed out after {:g} s waiting for the parameter server {} in {} of the tables {}. {}",
                     options_.timeout, server_label(server), calls.function, quote(options_.name), status);
}

std::vector<rpc::Value> ServerLink::finish(Calls& calls) const {
  const auto start = std::chrono::steady_clock::now();
  std::vector<rpc::Value> answers;
  std::exception_ptr first_error;
  for (std::size_t server = 0; server < calls.futures.size(); ++server) {
    try {
      answers.push_back(await(calls, server, start));
    } catch (const rpc::RemoteFailure&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
  return answers;
}

std::vector<rpc::Value> ServerLink::call_all(std::string function, const rpc::List& arguments,
                                             bool may_repeat) const {
  Calls calls = start(std::move(function), std::vector(servers(), arguments), may_repeat);
  return finish(calls);
}

rpc::Value ServerLink::call_one(std::size_t server, std::string function, const rpc::List& arguments) const {
  Calls calls = start(std::move(function), std::vector(1, arguments), false, server);
  return finish(calls).front();
}

}  // namespace holdall::detail
