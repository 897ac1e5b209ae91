#include "holdall/distributed/exchange.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/distributed/group_state.h"

namespace holdall::detail {

using distributed::ProcessGroup;

namespace {

// A collective only reads its inputs.
ByteSpan as_input(std::span<const std::byte> part) {
  return {const_cast<std::byte*>(part.data()), part.size()};
}

}  // namespace

Parts Exchange::make_room(std::span<const std::uint64_t> sizes) {
  std::byte* next = memory_.resize(std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}));
  Parts parts;
  for (const std::uint64_t size : sizes) parts.emplace_back(std::exchange(next, next + size), size);
  return parts;
}

void Exchange::start_all_to_all(const ProcessGroup& group, std::string signature, ConstParts parts,
                                std::shared_ptr<const void> owner, std::uint64_t note,
                                std::span<const std::span<std::byte>> targets) {
  const std::size_t ranks = group.size();
  const std::size_t rank = group.rank();
  const auto call = std::make_shared<Collective>(Collective{.kind = CollectiveKind::all_to_all,
                                                            .outputs = {targets.begin(), targets.end()},
                                                            .signature = std::move(signature)});
  for (const auto part : parts) call->inputs.push_back(as_input(part));
  const std::span<const std::byte> own = std::exchange(call->inputs[rank], {});
  CollectiveTask task{.signature = call->signature};
  const bool sizes_fit = ranks * ranks <= task.own.sizes.size();
  if (targets.empty()) {
    task.own.sent_bytes = total_bytes(call->inputs);
    for (std::size_t peer = 0; sizes_fit && peer < ranks; ++peer)
      task.own.sizes[peer * ranks + rank] = call->inputs[peer].size();
  } else {
    call->outputs[rank] = {};
    task = CollectiveTask::agreeing_on(call, group.rank());
  }
  task.own.note = note;
  task.keep = std::move(owner);
  task.run = [=, this](HostCollectives& collectives, const Agreement& sums) {
    if (call->outputs.empty())
      call->outputs = sizes_fit ? make_room(std::span(sums.sizes).subspan(rank * ranks, ranks))
                                : make_room(collectives.exchange_sizes(call->inputs));
    collectives.run(*call, sums.sent_bytes);
    received_.assign(call->outputs.begin(), call->outputs.end());
    received_[rank] = own;
    sum_of_notes_ = sums.note;
  };
  work_ = GroupState::of(group).start_collective(std::move(task));
}

void Exchange::start_all_gather(const ProcessGroup& group, std::string signature,
                                std::span<const std::byte> part, std::shared_ptr<const void> owner) {
  CollectiveTask task{.signature = std::move(signature), .keep = std::move(owner)};
  const bool sizes_fit = group.size() <= std::ssize(task.own.sizes);
  if (sizes_fit) task.own.sizes[group.rank()] = part.size();
  task.own.sent_bytes = part.size();
  task.run = [=, this](HostCollectives& collectives, const Agreement& sums) {
    std::vector<std::uint64_t> sizes(collectives.size());
    sizes[collectives.rank()] = part.size();
    if (sizes_fit) std::copy_n(sums.sizes.begin(), sizes.size(), sizes.begin());
    if (!sizes_fit && sums.sent_bytes != 0) collectives.sum(std::as_writable_bytes(std::span(sizes)));
    const Parts outputs = make_room(sizes);
    collectives.run({.kind = CollectiveKind::all_gather, .inputs = {as_input(part)}, .outputs = outputs});
    received_.assign(outputs.begin(), outputs.end());
  };
  work_ = GroupState::of(group).start_collective(std::move(task));
}

ProcessGroup duplicate(const ProcessGroup& group, std::string_view purpose,
                       std::optional<std::chrono::nanoseconds> limit) {
  ProcessGroup copy =
      GroupState::of(group)
          .derive(fmt::format("duplicate(pg={}, for={})", group.name(), purpose), group.ranks(), limit)
          .value_or(group);
  GroupState& state = GroupState::of(copy);
  state.name = fmt::format("{}/{}", group.name(), purpose);
  state.limit = limit.value_or(state.limit);
  return copy;
}

void agree(const ProcessGroup& group, std::string text) {
  GroupState::of(group).start_collective({.signature = std::move(text)}).wait();
}

std::vector<std::string> all_gather_texts(const ProcessGroup& group, std::string what, std::string_view own) {
  Exchange exchange;
  exchange.start_all_gather(group, std::move(what), std::as_bytes(std::span(own)), nullptr);
  exchange.wait();
  std::vector<std::string> texts;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto text = exchange.values_from<char>(rank);
    texts.emplace_back(text.begin(), text.end());
  }
  return texts;
}

void on_all_or_none(const ProcessGroup& group, std::string what, const std::function<void()>& body) {
  if (group.size() == 1) return body();
  std::exception_ptr error;
  // Its first letter tells bad input from other faults.
  std::string outcome;
  try {
    body();
  } catch (const std::exception& thrown) {
    error = std::current_exception();
    outcome = std::string(dynamic_cast<const ValueError*>(&thrown) != nullptr ? "V" : "E") + thrown.what();
  }
  std::vector<std::string> outcomes;
  try {
    outcomes = all_gather_texts(group, std::move(what), outcome);
  } catch (const PeerError&) {
    // A quicker rank may have ended the job over this very error.
    if (!error) throw;
  }
  if (error) std::rethrow_exception(error);
  for (int rank = 0; rank < group.size(); ++rank) {
    if (outcomes[rank].empty()) continue;
    const std::string text = fmt::format("rank {} failed: {}", group.ranks()[rank], outcomes[rank].substr(1));
    if (outcomes[rank].starts_with('V')) throw ValueError(text);
    throw PeerError(text);
  }
}

}  // namespace holdall::detail
