#include "holdall/distributed/collectives/agreement.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kRefusal = "one that it refused";
constexpr std::size_t kLongestSignature = 2048;

// Each rank's text. They have a fixed length on their way, so that no sizes need to be agreed on first.
std::vector<std::string> all_gather_details(HostCollectives& group, std::string own) {
  if (own.size() > kLongestSignature) own = fmt::format("{:.200}... (hash {})", own, text_checksum(own));
  own.resize(kLongestSignature);
  std::vector<std::string> texts(group.size(), std::string(kLongestSignature, '\0'));
  Collective call{.kind = CollectiveKind::all_gather, .inputs = {std::as_writable_bytes(std::span(own))}};
  for (std::string& text : texts) call.outputs.push_back(std::as_writable_bytes(std::span(text)));
  group.run(call);
  for (std::string& text : texts) text.erase(text.find_last_not_of('\0') + 1);
  return texts;
}

}  // namespace

void Agreement::add_all_to_all(int rank, const Parts& inputs, const Parts& outputs) {
  for (std::size_t peer = 0; peer < inputs.size(); ++peer)
    balance += random_bits(inputs[peer].size(), rank, peer) - random_bits(outputs[peer].size(), peer, rank);
  sent_bytes = total_bytes(inputs);
}

Agreement reach_agreement(HostCollectives& group, const std::string& signature, std::int64_t number,
                          Agreement own) {
  const std::uint64_t hash = hash_of(std::as_bytes(std::span(signature)), 0);
  own.signature = hash;
  group.sum(std::as_writable_bytes(std::span(&own, 1)));
  if (own.signature == hash * group.size()) return own;

  const std::vector<std::string> calls = all_gather_details(group, signature);
  const std::string& own_call = calls[group.rank()];
  auto other = std::ranges::find_if(
      calls, [&](const std::string& its) { return its != own_call && its.starts_with(kRefusal); });
  if (other == calls.end())
    other = std::ranges::find_if(calls, [&](const std::string& its) { return its != own_call; });
  if (other == calls.end()) fail<Error>("the sum of the ranks' signatures is wrong");
  fail("the ranks disagree in the group's collective number {}: rank {} called {}, and rank {} called {}",
       number + 1, group.global_rank(group.rank()), own_call,
       group.global_rank(static_cast<int>(other - calls.begin())), printable(*other));
}

void check_all_to_all(HostCollectives& group, const Collective& call, const Agreement& sums) {
  if (sums.balance == 0) return;
  const std::vector<std::uint64_t> coming = group.exchange_sizes(call.inputs);
  const auto describe = [&](std::size_t bytes) {
    return fmt::format("{} {} values ({} bytes)", bytes / bytes_per_value(call.dtype), name_of(call.dtype),
                       bytes);
  };
  std::string fault;
  for (int peer = 0; fault.empty() && peer < group.size(); ++peer) {
    if (coming[peer] != call.outputs[peer].size())
      fault = fmt::format("rank {} sent {}, but rank {} expects {}", group.global_rank(peer),
                          describe(coming[peer]), group.global_rank(group.rank()),
                          describe(call.outputs[peer].size()));
  }
  for (const std::string& its : all_gather_details(group, fault)) {
    if (fault.empty()) fault = printable(its);
  }
  fail("{} in {}", fault, call.signature);
}

std::string refusal_signature(std::string_view reason) {
  return fmt::format("{} ({:.400})", kRefusal, printable(reason));
}

}  // namespace holdall::detail
