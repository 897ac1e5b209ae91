// Internal: checking that the ranks make the same call, with one small reduction.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "holdall/distributed/collectives/host_collectives.h"

namespace holdall::detail {

/// Numbers that are summed over the ranks before each collective. They wrap around.
struct Agreement {
  /// A hash of the call. Unless all ranks have the same, the sum differs from each one's times their number.
  std::uint64_t signature = 0;
  /// For an all-to-all, where only two ranks know each size. A rank adds a hash of each size that it sends,
  /// and takes off one of each size that it expects, so the sum is 0 if every pair agrees.
  std::uint64_t balance = 0;
  std::uint64_t sent_bytes = 0;
  /// The caller's own.
  std::uint64_t note = 0;
  /// Room for sizes that the ranks do not know yet. In a small group that saves a round of messages.
  std::array<std::uint64_t, 64> sizes{};

  /// Sets the balance and the bytes.
  void add_all_to_all(int rank, const Parts& inputs, const Parts& outputs);
};

/// Returns the sums. If the signatures differ, it gathers them, and throws ValueError on all ranks. `number`
/// counts the group's collectives.
Agreement reach_agreement(HostCollectives& group, const std::string& signature, std::int64_t number,
                          Agreement own);

/// After an agreement on an all-to-all: throws ValueError on all ranks if its balance is not 0.
void check_all_to_all(HostCollectives& group, const Collective& call, const Agreement& sums);

/// The signature that stands for a collective whose arguments this rank has refused.
std::string refusal_signature(std::string_view reason);

}  // namespace holdall::detail
