#include "holdall/sharding/servers/remote_operator.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/embedding/cpu/forward.h"
#include "holdall/embedding/cpu/table_gradients.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/fingerprint.h"

namespace holdall::detail {

/// The distinct rows of one batch.
struct RemotePass {
  /// Calls `body(table, server, first value, values)` for each server's rows of each table, in the order of
  /// messages.
  template <class Body>
  void for_each_run(const Body& body) const {
    std::size_t first = 0;
    for (std::size_t table = 0; table < views.size(); ++table) {
      for (std::size_t server = 0; server < counts[table].size(); ++server) {
        const std::size_t values = counts[table][server] * views[table].dim;
        body(table, server, std::exchange(first, first + values), values);
      }
    }
  }

  /// Its ids are positions in `views`, where each table's rows are ordered by server.
  LookupState compact;
  std::vector<TableView> views;
  Scratch<float> rows;
  /// By table and then by server, for those that have a part of it.
  std::vector<std::vector<std::uint32_t>> counts;
  /// By server.
  std::vector<std::vector<std::uint32_t>> requests;

  std::string fingerprint;
  std::optional<ServerLink::Calls> pull;
  /// This trainer's updates that the rows will hold.
  std::int64_t own_updates = 0;
};

namespace {

constexpr std::size_t kMostPrefetched = 8;

RemotePass& pass_of(const LookupState& lookup) { return *static_cast<RemotePass*>(lookup.extra.get()); }

}  // namespace

RemoteOperator::RemoteOperator(const rpc::Worker& worker, const RemoteOptions& remote,
                               std::vector<Table> its_tables, const Optimizer& its_optimizer,
                               EmbeddingOptions its_options)
    : OperatorCore(std::move(its_tables), its_optimizer, std::move(its_options)),
      link_(worker, remote),
      mark_(std::random_device()()),
      gradients_(link_.servers()),
      pending_rows_(tables.size()) {
  for (std::size_t table = 0; table < tables.size(); ++table) {
    if (tables[table].rows == 0) fail("{} has no rows", table_label(tables, table));
  }
  const TablesSpec spec{tables, optimizer.kind, options.stochastic_rounding, options.seed, link_.servers()};
  link_.await_servers();
  try {
    step = link_.call_all("open", {spec.encode(), link_.team().encode(), mark_}).front().as<std::int64_t>();
  } catch (const ValueError&) {
    // Some servers may have let it in.
    try {
      close("it could not open the tables");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
    }
    throw;
  }
}

RemoteOperator::~RemoteOperator() {
  if (!WorkerState::of(link_.worker()).is_running()) return;
  const bool is_failing = std::uncaught_exceptions() > exceptions_;
  try {
    close(is_failing ? "an exception ended its use of the tables" : "");
  } catch (const std::exception& error) {
    if (!is_failing) log(LogLevel::warning, fmt::format("closing remote tables failed: {}", error.what()));
  }
}

void RemoteOperator::close(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  prefetched_.clear();
  std::exception_ptr error;
  try {
    if (reason.empty()) finish_push();
  } catch (const Error&) {
    error = std::current_exception();
  }
  try {
    link_.call_all("close", {mark_, error ? "its last update failed" : reason}, true);
  } catch (const Error&) {
    if (!error) throw;
  }
  if (error) std::rethrow_exception(error);
}

void RemoteOperator::check_open() const {
  if (is_closed_) throw Error("the remote tables are closed");
}

RemoteOperator::PassPointer RemoteOperator::route(const LookupState& lookup) const {
  const auto pass = std::make_shared<RemotePass>();
  const std::vector<std::vector<std::int64_t>> rows =
      compact_lookup(lookup, storage.shapes(), {}, pass->compact);
  pass->requests.resize(link_.servers());
  std::size_t floats = 0;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const auto servers =
        static_cast<std::uint32_t>(std::min<std::int64_t>(link_.servers(), tables[table].rows));
    std::vector<std::uint32_t>& counts = pass->counts.emplace_back(servers);
    for (const std::int64_t row : rows[table]) ++counts[static_cast<std::uint32_t>(row) % servers];
    for (std::size_t server = 0; server < servers; ++server) pass->requests[server].push_back(counts[server]);
    floats += rows[table].size() * tables[table].dim;
  }
  float* next = pass->rows.resize(floats);
  std::vector<std::vector<std::uint32_t>> places(tables.size());
  for (std::size_t table = 0; table < tables.size(); ++table) {
    std::vector<std::uint32_t> starts = pass->counts[table];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    const auto servers = static_cast<std::uint32_t>(starts.size());
    places[table].reserve(rows[table].size());
    for (const std::uint32_t row : rows[table]) {
      places[table].push_back(starts[row % servers]++);
      pass->requests[row % servers].push_back(row / servers);
    }
    const auto dim = static_cast<std::size_t>(tables[table].dim);
    pass->views.push_back(
        {.weights = reinterpret_cast<std::byte*>(next), .rows = rows[table].size(), .dim = dim});
    next += rows[table].size() * dim;
  }
  for (const Piece& piece : pass->compact.pieces) {
    for (std::uint32_t& row : pass->compact.ids.span().subspan(piece.first_id, piece.ids()))
      row = places[piece.table][row];
  }
  return pass;
}

void RemoteOperator::start_pull(RemotePass& pass, std::int64_t updates) const {
  const std::int64_t everyone = std::min(updates_, updates - link_.team().staleness);
  std::vector<rpc::List> arguments;
  arguments.reserve(pass.requests.size());
  for (const auto& request : pass.requests) arguments.push_back({everyone, updates_, rpc::Array(request)});
  pass.pull = link_.start("pull", std::move(arguments), true);
  pass.own_updates = updates_;
}

bool RemoteOperator::finish_pull(RemotePass& pass) const {
  if (!pass.pull) return false;
  // The rows wait for that update, which only its own wait sends again.
  if (pass.own_updates == updates_) finish_push();
  const std::vector<rpc::Value> answers = link_.finish(*pass.pull);
  pass.pull.reset();
  std::vector<std::span<const float>> values;
  for (const rpc::Value& answer : answers) {
    if (answer.as<rpc::List>().at(0).as<std::int64_t>() < updates_ - link_.team().staleness) return false;
    values.push_back(answer.as<rpc::List>().at(1).as<rpc::Array>().values<const float>());
  }
  pass.for_each_run([&](std::size_t, std::size_t server, std::size_t first, std::size_t count) {
    if (count > values[server].size()) fail<Error>("a parameter server sent too few rows");
    std::copy_n(values[server].begin(), count, pass.rows.data() + first);
    values[server] = values[server].subspan(count);
  });
  return true;
}

void RemoteOperator::prefetch(const Batch& batch, LookupState& lookup) const {
  lay_out_batch(batch, std::nullopt, lookup);
  take_batch(batch, storage.shapes(), {}, lookup);
  const PassPointer pass = route(lookup);
  pass->fingerprint = fingerprint_of(batch);
  const std::scoped_lock lock(mutex_);
  check_open();
  const bool follows_update = lookups_since_update_ == 1 || !prefetched_.empty();
  // Without any staleness, rows can be fetched only once the update before them is sent.
  if (!follows_update || link_.team().staleness > 0) start_pull(*pass, updates_ + (follows_update ? 1 : 0));
  if (prefetched_.size() == kMostPrefetched) prefetched_.pop_front();
  prefetched_.push_back(pass);
}

void RemoteOperator::forward(const Batch& batch, std::span<float> output, LookupState& lookup) const {
  lay_out_batch(batch, output.size(), lookup);
  take_batch(batch, storage.shapes(), {}, lookup);
  std::unique_lock lock(mutex_);
  check_open();
  PassPointer pass;
  if (!prefetched_.empty()) {
    const auto found = std::ranges::find(prefetched_, fingerprint_of(batch), &RemotePass::fingerprint);
    if (found != prefetched_.end()) {
      pass = *found;
      prefetched_.erase(prefetched_.begin(), found + 1);
    }
  }
  if (!pass) pass = route(lookup);
  while (!finish_pull(*pass)) start_pull(*pass, updates_);
  ++lookups_since_update_;
  lock.unlock();
  if (!output.empty()) pool_lookup(pass->views, options.pooling, pass->compact, output);
  lookup.extra = pass;
}

void RemoteOperator::find_weight_gradient(LookupState& lookup, std::span<const float> gradient,
                                          const WeightGradient& result) {
  backward_.find_weight_gradient({.tables = pass_of(lookup).views,
                                  .options = options,
                                  .lookup = pass_of(lookup).compact,
                                  .optimizer = lookup.optimizer,
                                  .gradient = gradient,
                                  .weight_gradient = result.values,
                                  .weight_gradient_features = result.features});
}

void RemoteOperator::accumulate(LookupState& lookup, std::span<const float> gradient,
                                const WeightGradient& result) {
  const std::scoped_lock lock(mutex_);
  check_open();
  find_weight_gradient(lookup, gradient, result);
  if (const float limit = lookup.optimizer.max_gradient; limit > 0) {
    clamped_.resize(gradient.size());
    std::ranges::transform(gradient, clamped_.begin(),
                           [&](float value) { return std::clamp(value, -limit, limit); });
    gradient = clamped_;
  }
  // The rows are not needed any more, so their gradients take their place.
  const RemotePass& pass = pass_of(lookup);
  std::ranges::fill(pass.rows.span(), 0.0F);
  std::vector<std::span<float>> sums;
  sums.reserve(tables.size());
  for (const TableView& view : pass.views)
    sums.emplace_back(reinterpret_cast<float*>(view.weights), view.rows * view.dim);
  add_dense_gradient(backward_,
                     {.tables = pass.views,
                      .options = options,
                      .lookup = pass.compact,
                      .frozen = frozen,
                      .gradient = gradient},
                     sums);

  std::vector<std::vector<std::uint32_t>> messages(link_.servers());
  pass.for_each_run([&](std::size_t table, std::size_t server, std::size_t, std::size_t) {
    messages[server].push_back(frozen[table] == 0 ? pass.counts[table][server] : 0);
    pending_rows_[table] += messages[server].back();
  });
  std::vector<const std::uint32_t*> ids;
  ids.reserve(messages.size());
  for (std::size_t server = 0; server < messages.size(); ++server)
    ids.push_back(pass.requests[server].data() + messages[server].size());
  pass.for_each_run([&](std::size_t table, std::size_t server, std::size_t, std::size_t) {
    const std::uint32_t* first = std::exchange(ids[server], ids[server] + pass.counts[table][server]);
    if (frozen[table] == 0) messages[server].insert(messages[server].end(), first, ids[server]);
  });
  pass.for_each_run([&](std::size_t table, std::size_t server, std::size_t first, std::size_t count) {
    if (frozen[table] != 0 || count == 0) return;
    std::vector<std::uint32_t>& words = messages[server];
    words.resize(words.size() + count);
    std::memcpy(&words[words.size() - count], &pass.rows[first], count * sizeof(float));
  });
  for (std::size_t server = 0; server < messages.size(); ++server)
    gradients_[server].emplace_back(rpc::Array::adopt(std::move(messages[server])));
}

void RemoteOperator::update(LookupState& lookup, std::span<const float> gradient,
                            const WeightGradient& result) {
  accumulate(lookup, gradient, result);
  apply_accumulated(lookup.optimizer);
}

void RemoteOperator::apply_accumulated(const Optimizer& settings) {
  const std::scoped_lock lock(mutex_);
  std::vector<rpc::List> arguments;
  arguments.reserve(gradients_.size());
  for (rpc::List& gradients : gradients_)
    arguments.push_back({updates_ + 1, step, encode_settings(settings), std::exchange(gradients, {})});
  accumulated = 0;
  distinct_rows_ = std::exchange(pending_rows_, std::vector<std::int64_t>(tables.size()));
  std::exception_ptr earlier_refusal;
  try {
    check_open();
    try {
      finish_push();
    } catch (const ValueError&) {
      earlier_refusal = std::current_exception();
    }
    push_ = link_.start("push", std::move(arguments), true);
  } catch (...) {
    // No server has it, and the trainers' steps must stay together.
    --step;
    throw;
  }
  ++updates_;
  lookups_since_update_ = 0;
  if (earlier_refusal) std::rethrow_exception(earlier_refusal);
  if (!prefetched_.empty() && !prefetched_.front()->pull) start_pull(*prefetched_.front(), updates_);
}

void RemoteOperator::discard_accumulated() {
  const std::scoped_lock lock(mutex_);
  for (rpc::List& gradients : gradients_) gradients.clear();
  std::ranges::fill(pending_rows_, 0);
}

void RemoteOperator::finish_push() const {
  if (!push_) return;
  try {
    link_.finish(*push_);
  } catch (const ValueError&) {
    // The servers have counted it. After any other error it is still due, and the next call waits again.
    push_.reset();
    throw;
  }
  push_.reset();
}

void RemoteOperator::settle() const {
  check_open();
  finish_push();
  for (const PassPointer& pass : prefetched_) pass->pull.reset();
}

std::vector<std::pair<int, rpc::Value>> RemoteOperator::meet(rpc::Value own) {
  return when_settled([&](const ServerLink& link) {
    // Each server keeps the bound on staleness by itself, so each must know who waits.
    std::vector<rpc::List> arguments(link.team().mode == UpdateMode::async ? link.servers() : 1,
                                     {meetings_ + 1, rpc::Value()});
    arguments.front().back() = std::move(own);
    ServerLink::Calls calls = link.start("meet", std::move(arguments), true);
    const rpc::Value answer = link.finish(calls).front();
    ++meetings_;
    step = answer.as<rpc::List>().at(0).as<std::int64_t>();
    std::vector<std::pair<int, rpc::Value>> offerings;
    for (const rpc::Value& pair : answer.as<rpc::List>().at(1).as<rpc::List>())
      offerings.emplace_back(pair.as<rpc::List>().at(0).as<int>(), pair.as<rpc::List>().at(1));
    return offerings;
  });
}

}  // namespace holdall::detail
