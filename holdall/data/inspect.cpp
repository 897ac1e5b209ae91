#include "holdall/data/inspect.h"

#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/config/fields.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/training/training_rows.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/shared_counts.h"

namespace holdall {
namespace {

struct NumberTally {
  void add(double value, std::int64_t uses) {
    if (uses == 0) return;
    if (std::isnan(value)) {
      missing += uses;
      return;
    }
    *this += {0, uses, static_cast<long double>(value) * uses, value, value};
  }

  void operator+=(const NumberTally& other) {
    *this = {missing + other.missing, numbers + other.numbers, sum + other.sum,
             std::fmin(lowest, other.lowest), std::fmax(highest, other.highest)};
  }

  std::int64_t missing = 0;
  std::int64_t numbers = 0;
  long double sum = 0;
  double lowest = NAN;
  double highest = NAN;
};

// By column.
struct BlockTally {
  std::vector<NumberTally> numbers;
  detail::Lists<detail::KeyCount> keys;
  std::vector<detail::ColumnWarning> warnings;
};

void tally_feature(const detail::FeatureValues& values, const Column& column, NumberTally& tally,
                   std::vector<detail::KeyCount>& keys) {
  static const std::uint64_t empty_key = detail::key_of("");
  const std::vector<std::int64_t> uses = values.uses();
  for (std::size_t code = 0; code < values.numbers.size(); ++code)
    tally.add(values.numbers[code], uses[code]);
  for (std::size_t item = 0; item < values.keys.size(); ++item) {
    if (column.kind == ColumnKind::vector) {
      if (values.keys[item] == 0 || !std::isnan(values.weights[item]))
        tally.add(values.keys[item] == 0 ? NAN : values.weights[item], uses[item]);
    } else if (values.keys[item] == empty_key) {
      tally.missing += uses[item];
    } else if (uses[item] != 0) {
      keys.push_back({values.keys[item], uses[item]});
    }
  }
  if (values.starts.empty()) return;
  for (const std::uint32_t code : values.codes)
    tally.missing += values.starts[code] == values.starts[code + 1] ? 1 : 0;
}

}  // namespace

DataSummary inspect(const Paths& paths, const ReadOptions& read, const DataOptions& data,
                    std::span<const ColumnOptions> columns, const ProgressHandler& progress) {
  config::validate(read);
  config::validate(data);
  detail::Inputs inputs = detail::expand(detail::inputs_of(paths));
  if (const auto warning = detail::drop_repeats(inputs)) log(LogLevel::warning, *warning);
  if (inputs.empty()) detail::fail("there are no files to inspect");
  detail::InferredInput inferred = detail::infer_schema(
      inputs, {read, data.temp_dir, progress, detail::Ranks()}, {data, columns, detail::LabelNeed::optional});
  detail::StoredInput& input = inferred.input;
  const detail::Encoder encoder(std::move(inferred.schema), std::move(inferred.fields));
  const Schema& schema = encoder.schema;
  const std::int64_t lines = input.blocks.rows() + input.bad_lines.count;
  detail::drop_bad_rows(input, encoder, read);

  const std::size_t count = schema.columns.size();
  std::vector<NumberTally> numbers(count);
  detail::SharedCounts counts(count, count, data, detail::Ranks());
  detail::WarningsOnce warnings;
  const auto visit = [&](BlockTally& tally, const detail::ColumnBlock& block,
                         const detail::StoredBlock& stored) {
    const detail::FeatureBlock features =
        encoder.read_strictly(input.sources[stored.source], block, detail::Depth::features);
    tally = {std::vector<NumberTally>(count), detail::Lists<detail::KeyCount>(count), features.warnings};
    for (std::size_t label = 0; schema.has_label() && label < schema.label_count(); ++label) {
      // A column with several rules is summed up by the first.
      NumberTally& its = tally.numbers[schema.label_at(label).column];
      if (its.numbers != 0) continue;
      for (const double value : features.labels_at(label)) its.add(value, 1);
    }
    for (std::size_t index = 0; index < features.features.size(); ++index) {
      const std::size_t column = encoder.features[index].column;
      if (encoder.features[index].is_main)
        tally_feature(features.features[index], schema.columns[column], tally.numbers[column],
                      tally.keys[column]);
    }
  };
  input.blocks.scan("counting values", BlockTally(), visit, [&](std::vector<BlockTally>& round) {
    std::vector<detail::Lists<detail::KeyCount>> keys;
    for (BlockTally& tally : round) {
      for (std::size_t column = 0; column < count; ++column) numbers[column] += tally.numbers[column];
      for (const detail::ColumnWarning& warning : tally.warnings) warnings.give(warning);
      keys.push_back(std::move(tally.keys));
    }
    counts.add(std::move(keys));
  });

  DataSummary summary{.rows = input.blocks.rows(),
                      .label = schema.label_text(),
                      .bad_lines = lines - input.blocks.rows(),
                      .labels = schema.label_texts()};
  for (std::size_t index = 0; index < count; ++index) {
    const Column& column = schema.columns[index];
    const NumberTally& its = numbers[index];
    ColumnSummary& described = summary.columns.emplace_back(
        ColumnSummary{column.name, column.kind, its.missing, 0, its.lowest, its.highest,
                      its.numbers == 0 ? NAN : static_cast<double>(its.sum / its.numbers), column.time_format,
                      column.has_both_readings, column.length});
    counts[index].drain([&](detail::KeyCount) { ++described.distinct; });
  }
  for (const auto& [level, note] : inferred.notes) log(level, note);
  return summary;
}

}  // namespace holdall
