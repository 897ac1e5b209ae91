#include "holdall/distributed/exchange.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/distributed/group_state.h"

namespace holdall::detail {

using distributed::ProcessGroup;

void Exchange::start(const ProcessGroup& group, std::string signature,
                     std::span<const std::span<const std::byte>> parts, std::shared_ptr<const void> owner,
                     std::uint64_t note, std::span<const std::span<std::byte>> targets) {
  const int size = group.size();
  rank_ = group.rank();
  own_ = parts[rank_];
  received_.resize(size);
  notes_.assign(size, note);
  if (signature.size() > kMaxFrameText) {
    std::uint64_t digest = 0;
    for (const char letter : signature) digest = random_bits(digest, letter);
    signature = fmt::format("{:.200}... (hash {:x})", signature, digest);
  }
  auto operation = std::make_shared<Operation>();
  operation->signature = std::move(signature);
  operation->note = note;
  operation->keep = std::move(owner);
  for (int distance = 1; distance < size; ++distance) {
    const int peer = (rank_ + distance) % size;
    // A send only reads its bytes.
    const std::span bytes(const_cast<std::byte*>(parts[peer].data()), parts[peer].size());
    operation->round.push_back({.is_send = true, .peer = group.ranks()[peer], .bytes = bytes});
    operation->round.push_back({.peer = group.ranks()[peer],
                                .bytes = targets.empty() ? std::span<std::byte>() : targets[peer],
                                .growing = targets.empty() ? &received_[peer] : nullptr,
                                .note = &notes_[peer]});
  }
  work_ = GroupState::of(group).start(std::move(operation));
}

ProcessGroup duplicate(const ProcessGroup& group, std::string_view purpose) {
  GroupState& state = GroupState::of(group);
  return state.derive(group.ranks(), fmt::format("{}/{}", state.name, purpose), state.limit).value_or(group);
}

void agree(const ProcessGroup& group, std::string text) {
  trade(group, std::move(text), std::vector<std::vector<char>>(group.size()));
}

std::vector<std::string> gather_texts(const ProcessGroup& group, std::string what, std::string_view own) {
  std::vector<std::string> texts;
  for (const std::vector<char>& text :
       trade<char>(group, std::move(what), std::vector<std::span<const char>>(group.size(), own)))
    texts.emplace_back(text.begin(), text.end());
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
    outcomes = gather_texts(group, std::move(what), outcome);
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
