#include "holdall/data/examples/feature_block.h"

#include <algorithm>

namespace holdall::detail {

std::vector<std::int64_t> FeatureValues::uses(std::span<const std::uint32_t> row_uses) const {
  std::vector<std::int64_t> by_value(starts.empty() ? std::max(keys.size(), numbers.size())
                                                    : starts.size() - 1);
  if (row_uses.empty()) {
    for (const std::uint32_t code : codes) ++by_value[code];
  } else {
    for (std::size_t row = 0; row < codes.size(); ++row) by_value[codes[row]] += row_uses[row];
  }
  if (starts.empty()) return by_value;
  std::vector<std::int64_t> by_item(keys.size());
  for (std::size_t code = 0; code < by_value.size(); ++code)
    std::fill(by_item.begin() + starts[code], by_item.begin() + starts[code + 1], by_value[code]);
  return by_item;
}

}  // namespace holdall::detail
