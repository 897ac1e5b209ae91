#include "holdall/data/vocabulary/key_ranges.h"

#include <algorithm>
#include <functional>

namespace holdall::detail {

MergedOrder::MergedOrder(const Ranks& ranks, std::span<const ValueRun> own, std::int64_t most) {
  struct RunOfRank {
    ValueRun run;
    std::int64_t rank;
  };
  std::vector<RunOfRank> all;
  all.reserve(own.size());
  for (const ValueRun& run : own) all.push_back({run, ranks.group().rank()});
  all = ranks.gather("share_counts()", std::move(all));
  std::ranges::stable_sort(all, std::greater(), [](const RunOfRank& its) { return its.run.value; });
  std::int64_t place = 0;
  for (auto [run, rank] : all) {
    run.length = std::min(run.length, most - place);
    if (run.length == 0) break;
    extend_runs(runs, run);
    for (std::int64_t item = 0; rank == ranks.group().rank() && item < run.length; ++item)
      places.push_back(static_cast<std::uint32_t>(place + item));
    place += run.length;
  }
}

}  // namespace holdall::detail
