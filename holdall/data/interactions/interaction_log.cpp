#include "holdall/data/interactions/interaction_log.h"

#include <fmt/core.h>

#include <algorithm>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/id_reader.h"
#include "holdall/data/source/row_collector.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {

StoredInput store_log(const Inputs& inputs, const StoreOptions& options, Schema schema, LogColumns needed) {
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const bool is_needed = (column == schema.user_column && needed != LogColumns::items) ||
                           (column == schema.item_column && needed != LogColumns::users);
    schema.columns[column].is_optional = !is_needed;
  }
  if (needed != LogColumns::both) {
    schema.label.column = kNoLabel;
    schema.time_column.reset();
  }
  return store_input(inputs, options, schema, Purpose::training);
}

InteractionLog read_log(const StoredInput& input, const Encoder& encoder, LogColumns needed,
                        const BlockVisitor& visit) {
  const Schema& schema = encoder.schema;
  const std::size_t users = encoder.feature_index_of(schema.user_column.value_or(0));
  const std::size_t items = encoder.feature_index_of(schema.item_column.value_or(0));
  const std::uint64_t blank = key_of("");
  for (const BoundSource& source : input.sources) {
    if (needed != LogColumns::both || !schema.has_label() ||
        source.binding.columns[schema.label.column] != kAbsent)
      continue;
    log(LogLevel::warning, fmt::format("{} has no column {}, so all of its rows count as passing the label",
                                       source.info.name, quote(schema.columns[schema.label.column].name)));
  }
  WarningsOnce warnings;
  InteractionLog log;
  log.rows = input.blocks.collect<Interaction>(
      "reading the interactions",
      [&](std::vector<Interaction>& rows, const ColumnBlock& block, const StoredBlock& stored) {
        const BoundSource& source = input.sources[stored.source];
        const auto has = [&](std::size_t column) {
          return column != kAbsent && source.binding.columns[column] != kAbsent;
        };
        const bool has_labels = has(schema.label.column);
        const bool has_times = has(schema.time_column.value_or(kAbsent));
        FeatureBlock features = encoder.read_strictly(source, block, Depth::id_texts);
        const FeatureValues& user = features.features[users];
        const FeatureValues& item = features.features[items];
        for (std::size_t row = 0; row < features.rows(); ++row) {
          const Interaction its{user.keys[user.codes[row]], item.keys[item.codes[row]],
                                has_times ? features.times[row] : static_cast<double>(stored.first_row + row),
                                !has_labels || encoder.target(features.labels[row]) == 1};
          if ((its.user != blank || needed == LogColumns::items) &&
              (its.item != blank || needed == LogColumns::users))
            rows.push_back(its);
        }
        for (const ColumnWarning& warning : features.warnings) warnings.give(warning);
        if (visit) visit(features);
      });
  log.blank_rows = input.blocks.rows() - std::ssize(log.rows);
  return log;
}

NamedIds read_ids(const Encoder& encoder, std::size_t column, std::span<const std::string> texts,
                  const std::string& name) {
  ColumnBuilder cells;
  std::string scratch;
  ColumnBlock block;
  for (const std::string& text : texts) {
    block.lines.push_back(std::ssize(block.lines));
    cells.add(cell_of_string(text, scratch));
  }
  const TypedColumn values = cells.finish();
  const BoundSource source{{.name = name, .kind = SourceKind::rows}, {.purpose = Purpose::prediction}};
  RowFaults faults(source.info, block);
  std::deque<std::string> respelled;
  FeatureValues found;
  IdReader(encoder.schema.columns[column], encoder.tables[encoder.feature_of(column).table].vocabulary,
           source, faults, &respelled)
      .read_categories(values, found);
  if (faults.bad_rows.count != 0) throw ValueError(faults.bad_rows.first_fault);
  NamedIds ids;
  for (const std::uint32_t code : values.codes) {
    ids.keys.push_back(found.keys[code]);
    ids.texts.emplace_back(found.texts[code]);
  }
  return ids;
}

}  // namespace holdall::detail
