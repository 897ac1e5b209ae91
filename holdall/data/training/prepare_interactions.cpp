#include "holdall/data/training/prepare_interactions.h"

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/unmatched_keys.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/training/fit_tables.h"
#include "holdall/data/training/training_rows.h"
#include "holdall/data/vocabulary/id_file.h"

namespace holdall::detail {
namespace {

void settle_positives(Schema& schema, const LabelCensus& census, Notes& notes) {
  if (schema.has_label() && schema.label.comparison.empty()) census.settle(schema, Task::classification);
  schema.label.task = Task::classification;
  for (const Column& column : schema.columns) {
    if (!schema.has_label() && !column.join && !column.is_feature() && label_name_rank(column.name) != 0)
      notes.emplace_back(
          LogLevel::warning,
          fmt::format(
              "every row counts as an interaction, whatever its {}; to learn only from some, give --label",
              quote(column.name)));
  }
}

// It gathers the ids' texts on the way.
InteractionLog read_training_log(const StoredInput& input, const PrepareOptions& options,
                                 TrainingData& data) {
  const Encoder& encoder = data.encoder;
  IdCollector ids(encoder.tables, options.data.temp_dir);
  UnmatchedKeys unmatched(encoder);
  InteractionLog log = read_log(input, encoder, LogColumns::both, [&](FeatureBlock& block) {
    unmatched.add(block);
    for (std::size_t index = 0; index < block.features.size(); ++index) {
      const int table = encoder.features[index].table;
      const FeatureValues& values = block.features[index];
      if (encoder.tables[table].kind == TableKind::ids)
        ids.add(table, encoder.tables[table].vocabulary.rows_of(values.keys), values.texts);
    }
  });
  if (auto file = ids.finish(options.ranks, options.base_file(kIdFile)))
    data.auxiliary_files.emplace(kIdFile, std::move(*file));
  unmatched.join(options.ranks);
  for (ColumnWarning& warning : unmatched.warnings(input.name))
    data.notes.emplace_back(LogLevel::warning, std::move(warning.text));
  if (log.blank_rows != 0)
    data.notes.emplace_back(LogLevel::warning,
                            fmt::format("{} of {} rows have no user or no item, and are left out",
                                        format_count(log.blank_rows), format_count(input.blocks.rows())));
  return log;
}

std::vector<Interaction> read_held_out_log(StoredInput* input, const Encoder& encoder,
                                           const ReadOptions& read) {
  if (input == nullptr) return {};
  drop_bad_rows(*input, encoder, read);
  std::vector<Interaction> rows = read_log(*input, encoder, LogColumns::both).rows;
  if (std::ranges::none_of(rows, &Interaction::is_positive))
    fail("{} has no interaction for a list to find", input->name);
  return rows;
}

}  // namespace

void prepare_interactions(const StoredLogs& logs, const PrepareOptions& options, TrainingData& data) {
  Encoder& encoder = data.encoder;
  drop_bad_rows(logs.train, encoder, options.read);
  FitResult fitted =
      fit_tables(logs.train, Holdout(logs.train, encoder, 0, options.seed, true), options, encoder);
  if (options.base == nullptr) settle_positives(encoder.schema, fitted.labels.front(), data.notes);
  data.auxiliary_files = std::move(fitted.files);
  for (const std::size_t column :
       {encoder.schema.user_column.value_or(0), encoder.schema.item_column.value_or(0)}) {
    if (const std::int64_t lost = fitted.ids[encoder.feature_of(column).table].without_room; lost != 0)
      fail("{} values of {} find no room in data.max_vocabulary = {}; raise it", format_count(lost),
           quote(encoder.schema.columns[column].name), format_count(options.data.max_vocabulary));
  }

  const auto result = std::make_shared<InteractionData>();
  result->all = std::make_shared<Histories>(
      Histories::of(read_training_log(logs.train, options, data).rows, encoder, options.base_histories));
  if (result->all->positives() == 0 && encoder.schema.has_label())
    fail("no row of {} passes the label {}", logs.train.name, quote(encoder.schema.label_text()));
  result->hold_back(encoder, logs.valid != nullptr ? 0 : options.data.holdout, options.seed,
                    options.base_histories);
  data.is_held_back_by_time = result->has_order();
  result->before_test = read_held_out_log(logs.valid, encoder, options.read);
  if (logs.valid != nullptr) result->valid = Targets(result->before_test);
  if (logs.valid != nullptr)
    data.notes.emplace_back(
        LogLevel::info,
        "the validation rows do not become part of the histories; give them to recommend as --history");
  result->test = Targets(read_held_out_log(logs.test, encoder, options.read));
  data.interactions = result;
}

}  // namespace holdall::detail
