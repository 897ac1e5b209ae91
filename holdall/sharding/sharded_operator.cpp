#include "holdall/sharding/sharded_operator.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/distributed/group_state.h"
#include "holdall/sharding/fingerprint.h"

namespace holdall::detail {

/// What a lookup holds between its exchanges. One that is in flight keeps it alive.
struct ShardedPass {
  std::uint64_t owner = 0;
  std::int64_t number = 0;
  /// Of a batch that was prefetched and not yet looked up.
  std::optional<std::string> fingerprint;
  /// Why this rank's batch was refused, after a letter for the kind of error.
  std::string refusal;
  Router router;
  JoinedRequests owned;
  JoinedRequests replicas;
  /// By rank: answers on their way in, and later their gradients on their way out.
  Scratch<float> traffic;
  std::vector<std::span<float>> traffic_parts;
  std::vector<std::uint32_t> summary;
  Exchange requests;
  Exchange vectors;
  Exchange summaries;
};

namespace {

using ByteParts = std::vector<std::span<const std::byte>>;

template <class Part>
auto by_rank(int ranks, const Part& part) {
  std::vector<decltype(part(0))> parts;
  parts.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) parts.push_back(part(rank));
  return parts;
}

// Ranks that disagree get no further than this, and allocate nothing.
std::vector<Placement> agreed(std::vector<Placement> placements, const OperatorCore& core,
                              const distributed::ProcessGroup& group) {
  std::string shapes;
  std::string places;
  for (const Table& table : core.tables)
    shapes += fmt::format("{} {} {} {},", table.rows, table.dim, name_of(table.precision), table.init_bound);
  for (const auto& [kind, ranks] : placements)
    places += fmt::format("{} {},", name_of(kind), fmt::join(ranks, " "));
  const EmbeddingOptions& options = core.options;
  agree(group, fmt::format("ShardedEmbeddingTables({} tables, shapes={}, features={}, placements={}, "
                           "optimizer={}, pooling={}, stochastic_rounding={}, seed={})",
                           core.tables.size(), text_checksum(shapes),
                           checksum(std::as_bytes(std::span(options.feature_tables))), text_checksum(places),
                           name_of(core.optimizer.kind), name_of(options.pooling),
                           options.stochastic_rounding, options.seed));
  validate(placements, core.tables, core.optimizer, group.size());
  return placements;
}

}  // namespace

ShardedOperator::ShardedOperator(std::vector<Table> its_tables, const Optimizer& its_optimizer,
                                 EmbeddingOptions its_options, const distributed::ProcessGroup& its_group,
                                 std::vector<Placement> its_placements, const Device& device)
    : OperatorCore(std::move(its_tables), its_optimizer, std::move(its_options)),
      group(its_group),
      placements(agreed(std::move(its_placements), *this, group)),
      channel(duplicate(group, "tables")),
      map_(tables, options.feature_tables, placements, group.size()),
      owned_(or_abort(group, [&] { return ShardHolder(*this, map_, group.rank(), device); })),
      replicas_(or_abort(group, [&] { return ShardHolder(*this, map_, group.size()); })) {}

std::shared_ptr<ShardedPass> ShardedOperator::send_requests(const Batch& batch,
                                                            std::optional<std::size_t> output_size,
                                                            LookupState& lookup) const {
  auto pass = std::static_pointer_cast<ShardedPass>(lookup.extra);
  // The exchange of a prefetch that was never used may still be running.
  if (!pass || pass->owner != id || pass->fingerprint) lookup.extra = pass = std::make_shared<ShardedPass>();
  pass->owner = id;
  pass->number = GroupState::of(channel).collectives;
  pass->refusal.clear();
  try {
    lay_out_batch(batch, output_size, lookup);
    take_batch(batch, storage.shapes(), {}, lookup);
    pass->router.route(map_, lookup, options.pooling);
  } catch (const Error& error) {
    pass->refusal =
        std::string(dynamic_cast<const IndexError*>(&error) != nullptr ? "I" : "V") + error.what();
  }
  const bool is_good = pass->refusal.empty();
  const ByteParts parts = by_rank(group.size(), [&](int rank) {
    return is_good ? std::as_bytes(pass->router.request(rank)) : std::span<const std::byte>();
  });
  pass->requests.start_all_to_all(channel,
                                  fmt::format("send_ids(pg={}, lookup={})", channel.name(), pass->number),
                                  parts, pass, is_good ? 0 : 1);
  return pass;
}

void ShardedOperator::prefetch(const Batch& batch, LookupState& lookup) const {
  send_requests(batch, std::nullopt, lookup)->fingerprint = fingerprint_of(batch);
}

void ShardedOperator::forward(const Batch& batch, std::span<float> output, LookupState& lookup) const {
  auto pass = std::static_pointer_cast<ShardedPass>(lookup.extra);
  const bool is_prefetched = pass && pass->owner == id && pass->fingerprint;
  if (!is_prefetched) pass = send_requests(batch, output.size(), lookup);
  const std::string fingerprint = pass->fingerprint.value_or("");
  pass->fingerprint.reset();
  pass->requests.wait();
  if (pass->requests.sum_of_notes() != 0) {
    const std::vector<std::string> refusals = all_gather_texts(channel, "share_refusals()", pass->refusal);
    const auto first = std::ranges::find_if_not(refusals, &std::string::empty);
    const std::string text =
        fmt::format("rank {}: {}", group.ranks()[first - refusals.begin()], first->substr(1));
    if (first->starts_with('I')) throw IndexError(text);
    throw ValueError(text);
  }
  GroupState::of(channel).checked([&] {
    if (!is_prefetched) return;
    if (fingerprint != fingerprint_of(batch)) fail("this lookup was prefetched with another batch");
    lay_out_batch(batch, output.size(), lookup);
  });
  answer(pass, output);
}

void ShardedOperator::answer(const std::shared_ptr<ShardedPass>& pass, std::span<float> output) const {
  const int ranks = group.size();
  const int own = group.rank();
  const Router& router = pass->router;
  or_abort(group, [&] {
    owned_.answer(by_rank(ranks, [&](int rank) { return pass->requests.values_from<std::uint32_t>(rank); }),
                  pass->owned);
    const auto remote_size = [&](int rank) { return rank == own ? 0 : router.answer_size(rank); };
    std::size_t floats = 0;
    for (int rank = 0; rank < ranks; ++rank) floats += remote_size(rank);
    float* next = pass->traffic.resize(floats);
    pass->traffic_parts = by_rank(ranks, [&](int rank) {
      return std::span(std::exchange(next, next + remote_size(rank)), remote_size(rank));
    });
  });
  pass->vectors.start_all_to_all(
      channel, fmt::format("send_vectors(pg={}, lookup={})", channel.name(), pass->number),
      by_rank(ranks, [&](int rank) { return std::as_bytes(pass->owned.answer(rank)); }), pass, 0,
      by_rank(ranks, [&](int rank) { return std::as_writable_bytes(pass->traffic_parts[rank]); }));

  // This rank's own part of the work goes on while the answers travel.
  std::vector<const float*> answers(ranks + 1);
  or_abort(group, [&] { replicas_.answer(std::array{router.request(ranks)}, pass->replicas); });
  answers[own] = pass->owned.answer(own).data();
  answers[ranks] = pass->replicas.answers.data();
  router.clear_output(output);
  router.add_answers(answers, output);
  pass->vectors.wait();
  for (int rank = 0; rank <= ranks; ++rank)
    answers[rank] = rank == own || rank == ranks ? nullptr : pass->traffic_parts[rank].data();
  router.add_answers(answers, output);
}

// Ranks with different settings would train different parts of a table differently.
std::string ShardedOperator::describe_settings(const Optimizer& its) const {
  const std::array numbers = {its.eps,
                              its.beta1,
                              its.beta2,
                              its.momentum,
                              its.eta,
                              its.weight_decay,
                              its.max_gradient,
                              its.max_norm,
                              its.weight_decay_mode ? static_cast<float>(*its.weight_decay_mode) : -1.0F};
  return fmt::format("step={}, learning_rate={}, other settings={}, trained tables={}", step,
                     its.learning_rate, checksum(std::as_bytes(std::span(numbers))),
                     checksum(std::as_bytes(std::span(frozen))));
}

void ShardedOperator::run_backward(Purpose purpose, LookupState& lookup, std::span<const float> gradient,
                                   const WeightGradient& result) {
  const auto pass = std::static_pointer_cast<ShardedPass>(lookup.extra);
  const int ranks = group.size();
  std::vector<float*> targets;
  or_abort(group, [&] {
    pass->owned.gradients.resize(pass->owned.answers.size());
    targets = by_rank(ranks, [&](int rank) {
      return (rank == group.rank() ? pass->owned.gradient(rank) : pass->traffic_parts[rank]).data();
    });
    targets.push_back(pass->replicas.gradients.resize(pass->replicas.answers.size()));
  });
  pass->router.split_gradient(gradient, lookup.optimizer.max_gradient, targets);
  const std::string arguments =
      fmt::format("pg={}, lookup={}, {}", channel.name(), pass->number, describe_settings(lookup.optimizer));
  const auto* const name =
      std::array{"backward", "accumulate", "weight_gradient"}.at(static_cast<std::size_t>(purpose));
  pass->vectors.start_all_to_all(
      channel, fmt::format("{}({})", name, arguments),
      by_rank(ranks, [&](int rank) { return std::as_bytes(pass->traffic_parts[rank]); }), pass,
      result.values.empty() ? 0 : 1,
      by_rank(ranks, [&](int rank) { return std::as_writable_bytes(pass->owned.gradient(rank)); }));

  // The replicas' gradient is summed while the shards' travels, and travels while that is applied.
  const bool trains_replicas = !replicas_.is_empty() && purpose != Purpose::weight_gradient;
  if (trains_replicas) or_abort(group, [&] { replicas_.summarise(pass->replicas, *this, pass->summary); });
  pass->vectors.wait();
  if (trains_replicas)
    pass->summaries.start_all_gather(channel, fmt::format("send_replica_gradients({})", arguments),
                                     std::as_bytes(std::span(pass->summary)), pass);
  or_abort(group, [&] {
    if (pass->vectors.sum_of_notes() != 0) return_weight_gradients(*pass, result);
    if (purpose == Purpose::weight_gradient) return;
    const auto apply = [&](ShardHolder& holder, JoinedRequests& joined) {
      purpose == Purpose::update ? holder.update(joined, lookup.optimizer, *this)
                                 : holder.accumulate(joined, *this);
    };
    apply(owned_, pass->owned);
    if (!trains_replicas) return;
    pass->summaries.wait();
    replicas_.join_summaries(
        by_rank(ranks, [&](int rank) { return pass->summaries.values_from<std::uint32_t>(rank); }),
        replica_step_);
    apply(replicas_, replica_step_);
  });
}

// It runs on all ranks if any asks for it.
void ShardedOperator::return_weight_gradients(ShardedPass& pass, const WeightGradient& result) {
  auto values =
      all_to_all(channel, fmt::format("send_weight_gradients(pg={}, lookup={})", channel.name(), pass.number),
                 owned_.weight_gradients(pass.owned));
  if (result.values.empty()) return;
  values.push_back(std::move(replicas_.weight_gradients(pass.replicas).front()));
  std::ranges::fill(result.values, 0.0F);
  for (std::size_t holder = 0; holder < values.size(); ++holder)
    pass.router.add_weight_gradient(holder, values[holder], result.features, result.values);
}

void ShardedOperator::update(LookupState& lookup, std::span<const float> gradient,
                             const WeightGradient& result) {
  run_backward(Purpose::update, lookup, gradient, result);
  count_distinct_rows();
}

void ShardedOperator::find_weight_gradient(LookupState& lookup, std::span<const float> gradient,
                                           const WeightGradient& result) {
  run_backward(Purpose::weight_gradient, lookup, gradient, result);
}

void ShardedOperator::accumulate(LookupState& lookup, std::span<const float> gradient,
                                 const WeightGradient& result) {
  run_backward(Purpose::accumulate, lookup, gradient, result);
}

void ShardedOperator::apply_accumulated(const Optimizer& settings) {
  agree(channel, fmt::format("apply_accumulated(pg={}, passes={}, {})", channel.name(), accumulated,
                             describe_settings(settings)));
  or_abort(group, [&] {
    for (ShardHolder* holder : {&owned_, &replicas_}) holder->apply_accumulated(settings, *this);
  });
  count_distinct_rows();
}

void ShardedOperator::discard_accumulated() {
  for (ShardHolder* holder : {&owned_, &replicas_}) holder->discard_accumulated();
}

void ShardedOperator::count_distinct_rows() {
  distinct_rows_.assign(tables.size(), 0);
  for (const ShardHolder* holder : {&owned_, &replicas_}) holder->add_distinct_rows(distinct_rows_);
}

std::vector<HeldShard> ShardedOperator::shards() {
  std::vector<HeldShard> held = owned_.shards();
  std::ranges::move(replicas_.shards(), std::back_inserter(held));
  std::ranges::sort(held, {}, &Shard::table);
  return held;
}

std::size_t ShardedOperator::held_bytes(std::size_t table) const {
  for (const ShardHolder* holder : {&owned_, &replicas_}) {
    for (const TableView& view : holder->shapes()) {
      if (view.place.table == table)
        return table_bytes({"", view.place.rows, view.place.columns, view.precision}, optimizer.kind);
    }
  }
  return 0;
}

const TableView* ShardedOperator::view_of(std::size_t table) const {
  for (const ShardHolder* holder : {&owned_, &replicas_}) {
    for (std::size_t index = 0; index < holder->shapes().size(); ++index) {
      if (holder->shapes()[index].place.table == table) return &holder->views()[index];
    }
  }
  return nullptr;
}

}  // namespace holdall::detail
