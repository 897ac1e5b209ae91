#include "holdall/data/inspect.h"

#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/config/fields.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/one_offs.h"
#include "holdall/data/reading/reader.h"
#include "holdall/data/source/inputs.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/words.h"
#include "holdall/data/vocabulary/key_counter.h"

namespace holdall {
namespace {

struct Tally {
  void add_number(double value) {
    if (std::isnan(value)) {
      ++summary.missing;
      return;
    }
    summary.lowest = std::fmin(summary.lowest, value);
    summary.highest = std::fmax(summary.highest, value);
    sum += value;
    ++numbers;
  }

  ColumnSummary summary;
  detail::KeyCounter counter;
  std::vector<std::uint64_t> keys;
  long double sum = 0;
  std::int64_t numbers = 0;
};

void tally_row(const Schema& schema, detail::RawRow row, std::vector<Tally>& tallies) {
  static const std::uint64_t empty_key = detail::key_of("");
  const std::uint64_t* next = row.features();
  for (std::size_t index = 0; index < tallies.size(); ++index) {
    const Column& column = schema.columns[index];
    Tally& tally = tallies[index];
    if (column.kind == ColumnKind::label) tally.add_number(row.label());
    if (!column.is_feature()) continue;
    const std::uint64_t word = *next++;
    if (column.kind == ColumnKind::number) {
      tally.add_number(std::bit_cast<double>(word));
      next += detail::calendar_parts(column.time_format).size();
    } else if (word == (schema.is_bag(column) ? 0 : empty_key)) {
      ++tally.summary.missing;
    } else if (schema.is_bag(column)) {
      for (std::uint64_t item = 0; item < word; ++item, next += 2) tally.keys.push_back(*next);
    } else {
      tally.keys.push_back(word);
    }
  }
}

}  // namespace

DataSummary inspect(const Paths& paths, const ReadOptions& read, const DataOptions& data,
                    std::span<const ColumnOptions> columns, const ProgressHandler& progress) {
  config::validate(read);
  config::validate(data);
  const Paths files = detail::expand_paths(paths);
  if (files.empty()) detail::fail("there are no files to inspect");
  std::span<const std::filesystem::path> later = files;
  detail::Source first = detail::Source::first_with_rows(later, read);
  std::vector<std::string> notes;
  Schema schema = detail::infer_schema(first, data, columns, detail::LabelNeed::optional, &notes);
  detail::Spill runs(data.temp_dir);
  std::vector<Tally> tallies;
  tallies.reserve(schema.columns.size());
  for (const Column& column : schema.columns) {
    const ColumnSummary empty{.name = column.name,
                              .kind = column.kind,
                              .lowest = NAN,
                              .highest = NAN,
                              .time_format = column.time_format};
    tallies.push_back({empty, detail::KeyCounter(data.counting_bytes / schema.columns.size(), runs)});
  }

  DataSummary summary{.label = schema.label.column == detail::kNoLabel ? "" : schema.label_text()};
  const auto consume = [&](std::span<detail::RawBlock> blocks) {
    for (const detail::RawBlock& block : blocks) {
      summary.rows += block.rows;
      detail::for_each_row(block.words, [&](detail::RawRow row) { tally_row(schema, row, tallies); });
    }
    detail::parallel_for(std::ssize(tallies), [&](std::int64_t index) {
      tallies[index].counter.add(tallies[index].keys);
      tallies[index].keys.clear();
    });
  };
  const detail::ReadJob job{schema, detail::Purpose::training, {}, progress, consume};
  summary.bad_lines = detail::read_rows(first, job);
  summary.bad_lines += detail::read_rows(later, read, job);

  std::vector<detail::Recurrence> recurrence;
  for (Tally& tally : tallies) {
    detail::Recurrence& its = recurrence.emplace_back();
    its.add(tally.summary.missing);
    tally.counter.drain([&](detail::KeyCount value) {
      ++tally.summary.distinct;
      its.add(value.count);
    });
    tally.summary.mean = tally.numbers == 0 ? NAN : static_cast<double>(tally.sum / tally.numbers);
    summary.columns.push_back(std::move(tally.summary));
  }
  notes.push_back(detail::ignore_one_offs(schema, recurrence, columns));
  for (std::size_t index = 0; index < tallies.size(); ++index)
    summary.columns[index].kind = schema.columns[index].kind;
  for (const std::string& note : notes) {
    if (!note.empty()) log(LogLevel::info, note);
  }
  return summary;
}

}  // namespace holdall
