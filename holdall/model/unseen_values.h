// Internal: noticing a column whose values the model does not know, as when a file spells them another way.
#pragma once

#include <fmt/core.h>

#include <numeric>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/example_store.h"

namespace holdall::detail {

/// Warns of each category that has nearly only unseen values in the batch, and had few in training.
inline void warn_of_unseen_values(const Encoder& encoder, std::span<const std::uint32_t* const> examples) {
  constexpr std::size_t kFewestRows = 100;
  if (examples.size() < kFewestRows) return;
  ExampleBatch batch;
  batch.assemble(examples, encoder.features);
  for (std::size_t index = 0; index < encoder.features.size(); ++index) {
    const Feature& feature = encoder.features[index];
    const Column& column = encoder.schema.columns[feature.column];
    if (feature.type != FeatureType::category || column.kind != ColumnKind::category) continue;
    const auto rows = std::span(batch.indices).subspan(batch.offsets[index * batch.size()], batch.size());
    const std::size_t unseen = std::ranges::count(rows, 0);
    const std::vector<std::int64_t>& counts = encoder.tables[feature.table].row_counts;
    if (unseen * 100 < rows.size() * 99 || counts.empty() ||
        counts.front() * 2 > std::accumulate(counts.begin(), counts.end(), std::int64_t{0}))
      continue;
    log(LogLevel::warning,
        fmt::format("column {} has values that the model does not know in {} of the first {} rows; "
                    "are they written as in training?",
                    quote(column.name), format_count(unseen), format_count(rows.size())));
  }
}

}  // namespace holdall::detail
