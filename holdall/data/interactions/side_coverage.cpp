#include "holdall/data/interactions/side_coverage.h"

#include <fmt/core.h>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/interactions/entity_features.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {

std::vector<std::int64_t> side_coverage(const Encoder& encoder) {
  if (!encoder.schema.is_recommender()) return {};
  std::vector<std::int64_t> counts(encoder.features.size());
  for (const std::size_t column :
       {encoder.schema.user_column.value_or(0), encoder.schema.item_column.value_or(0)}) {
    const EntityFeatures entities(encoder, column,
                                  encoder.tables[encoder.feature_of(column).table].vocabulary.keys());
    for (const EntityFeatures::Bags& bags : entities.features) {
      const TableCoding& table = encoder.tables[encoder.features[bags.feature].table];
      const std::uint32_t blank = table.kind == TableKind::ids ? table.vocabulary.row(key_of("")) : 0;
      const auto is_known = [&](std::uint32_t row) { return row != 0 && row != blank; };
      for (std::size_t entity = 0; entity + 1 < bags.offsets.size(); ++entity) {
        const auto rows = std::span(bags.rows).subspan(bags.offsets[entity],
                                                       bags.offsets[entity + 1] - bags.offsets[entity]);
        counts[bags.feature] += std::ranges::any_of(rows, is_known) ? 1 : 0;
      }
    }
  }
  return counts;
}

void warn_of_lost_coverage(const Encoder& encoder, std::span<const std::int64_t> before) {
  const std::vector<std::int64_t> now = side_coverage(encoder);
  for (std::size_t feature = 0; feature < now.size(); ++feature) {
    if (20 * now[feature] >= 19 * before[feature]) continue;
    log(LogLevel::warning, fmt::format("the new side file gives a known value of {} for {} of the log's "
                                       "keys, and the model's own did for {}; check its keys and values",
                                       quote(encoder.schema.columns[encoder.features[feature].column].name),
                                       format_count(now[feature]), format_count(before[feature])));
  }
}

}  // namespace holdall::detail
