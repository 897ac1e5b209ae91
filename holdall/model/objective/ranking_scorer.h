// Internal: how well lists find the items that their users went on to take.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/model/metrics.h"

namespace holdall::detail {

class RankingScorer {
 public:
  /// Only the first k items of a list count.
  RankingScorer(std::size_t k, std::size_t catalogue) : k_(k), is_listed_(catalogue) {}

  /// `known` are those of a user's targets that are in the catalogue, sorted, and `targets` counts them all.
  /// A list may end in items that are -1.
  void add(std::span<const std::int64_t> list, std::span<const std::int64_t> known, std::size_t targets);
  /// A collective, after the last `add`.
  void join(const distributed::ProcessGroup& group);

  std::int64_t users() const { return static_cast<std::int64_t>(sums_[kUsers]); }
  ListScores scores() const;
  double coverage() const;

 private:
  enum Sum : std::uint8_t { kUsers, kRecall, kNdcg, kHit, kSums };

  std::size_t k_;
  std::vector<double> sums_ = std::vector<double>(kSums);
  std::vector<std::uint8_t> is_listed_;
};

}  // namespace holdall::detail
