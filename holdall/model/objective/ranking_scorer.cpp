#include "holdall/model/objective/ranking_scorer.h"

#include <algorithm>
#include <cmath>

namespace holdall::detail {

void RankingScorer::add(std::span<const std::int64_t> list, std::span<const std::int64_t> known,
                        std::size_t targets) {
  const auto gain_at = [](std::size_t place) { return 1 / std::log2(static_cast<double>(place) + 2); };
  double hits = 0;
  double gain = 0;
  for (std::size_t place = 0; place < std::min(k_, list.size()) && list[place] >= 0; ++place) {
    is_listed_[list[place]] = 1;
    if (!std::ranges::binary_search(known, list[place])) continue;
    ++hits;
    gain += gain_at(place);
  }
  double ideal = 0;
  for (std::size_t place = 0; place < std::min(k_, targets); ++place) ideal += gain_at(place);
  ++sums_[kUsers];
  sums_[kRecall] += hits / static_cast<double>(targets);
  sums_[kNdcg] += gain / ideal;
  sums_[kHit] += hits != 0 ? 1 : 0;
}

void RankingScorer::join(const distributed::ProcessGroup& group) {
  if (group.size() == 1) return;
  group.all_reduce(sums_).wait();
  group.all_reduce(is_listed_, distributed::ReduceOp::max).wait();
}

ListScores RankingScorer::scores() const {
  return {sums_[kRecall] / sums_[kUsers], sums_[kNdcg] / sums_[kUsers], sums_[kHit] / sums_[kUsers]};
}

double RankingScorer::coverage() const {
  return static_cast<double>(std::ranges::count(is_listed_, 1)) / static_cast<double>(is_listed_.size());
}

}  // namespace holdall::detail
