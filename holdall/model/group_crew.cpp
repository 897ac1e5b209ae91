#include "holdall/model/group_crew.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/table_storage.h"

namespace holdall::detail {

bool GroupCrew::are_weights_finite() {
  ModelState& model = *model_;
  const auto finite = [](std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  std::atomic<bool> all_finite = finite(model.parameters.span());
  for (const HeldShard& shard : model.tables.shards()) {
    const TableView view{.weights = shard.memory.weights.data(), .precision = model.settings.model.precision};
    parallel_ranges(shard.rows * shard.columns, 1 << 14, [&](std::int64_t begin, std::int64_t end) {
      std::vector<float> values(end - begin);
      view.read(begin, values);
      if (!finite(values)) all_finite = false;
    });
  }
  return combined<bool>(model.group, all_finite, distributed::ReduceOp::min);
}

}  // namespace holdall::detail
