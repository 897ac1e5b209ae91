#include "holdall/data/fit_tables.h"

#include <algorithm>
#include <cmath>

#include "holdall/data/open_tables.h"

namespace holdall::detail {
namespace {

// Many columns of numbers get a smaller sample.
constexpr double kSampleValues = 8'000'000;

// Gives each key to one rank, which then counts all of its uses. Returns what each rank sent to this one.
std::vector<WordsByTable> deal_keys(const distributed::ProcessGroup& group, const Encoder& encoder,
                                    const std::vector<WordsByTable>& blocks) {
  const std::size_t tables = encoder.tables.size();
  const std::size_t ranks = group.size();
  // A message is the number of words of each table, and then the words.
  std::vector<std::vector<std::uint64_t>> messages(ranks, std::vector<std::uint64_t>(tables));
  for (std::size_t table = 0; table < tables; ++table) {
    const bool stays = encoder.tables[table].holds_numbers;
    for (auto& message : messages) message[table] = message.size();
    for (const WordsByTable& words : blocks) {
      // The counter goes by a key's low bits.
      for (const std::uint64_t word : words[table])
        messages[stays ? group.rank() : (word >> 32) * ranks >> 32].push_back(word);
    }
    for (auto& message : messages) message[table] = message.size() - message[table];
  }
  std::vector<WordsByTable> dealt;
  for (const auto& message : trade(group, "deal_keys()", messages)) {
    WordsByTable& words = dealt.emplace_back();
    auto next = message.begin() + static_cast<std::ptrdiff_t>(tables);
    for (const std::uint64_t count : std::span(message).first(tables)) {
      words.emplace_back(next, next + static_cast<std::ptrdiff_t>(count));
      next += static_cast<std::ptrdiff_t>(count);
    }
  }
  return dealt;
}

// The known values keep their rows, and the new ones that are common enough get rows after those.
void grow_vocabulary(TableCoding& table, KeyCounter& counter, const PrepareOptions& options) {
  std::vector<std::int64_t> uses(table.rows());
  const std::int64_t room = std::max<std::int64_t>(options.data.max_vocabulary - (table.rows() - 1), 0);
  CommonKeys common = CommonKeys::from(counter, options.data.min_count, room, [&](KeyCount item) {
    const std::uint32_t row = table.vocabulary.row(item.key);
    if (row != 0) uses[row] = item.count;
    return row != 0;
  });
  options.group.all_reduce(uses).wait();
  common.keys = gather_joined(options.group, "share_keys()", std::move(common.keys));
  common.all_uses = combined(options.group, common.all_uses);
  std::vector<std::int64_t> new_counts;
  const Vocabulary newcomers = Vocabulary::from_counts(std::move(common), room, new_counts);
  uses.front() = new_counts.front();
  std::ranges::transform(uses, table.row_counts, table.row_counts.begin(), std::plus<>());
  table.row_counts.insert(table.row_counts.end(), new_counts.begin() + 1, new_counts.end());
  std::vector<std::uint64_t> keys = table.vocabulary.keys();
  keys.insert(keys.end(), newcomers.keys().begin(), newcomers.keys().end());
  table.vocabulary = Vocabulary(std::move(keys));
}

// `sample` is that share of the rows.
void count_in_bins(TableCoding& table, std::span<const double> sample, double share) {
  std::vector<double> counts(table.rows());
  for (const double value : sample) ++counts[table.bins.code(value).row];
  for (std::size_t row = 0; row < counts.size(); ++row)
    table.row_counts[row] += std::llround(counts[row] / share);
}

std::vector<Recurrence> fit_rows(const RawStore& raw, const Holdout& holdout, const PrepareOptions& options,
                                 Encoder& encoder, OpenTables* open) {
  const std::size_t tables = encoder.tables.size();
  const std::size_t numbers = encoder.count_of(FeatureType::number);
  const double sample_rows = std::min(kQuantileRows, kSampleValues / static_cast<double>(numbers + 1));
  const double sampled = std::min(1.0, sample_rows / static_cast<double>(raw.rows()));
  Spill runs(options.data.temp_dir);
  std::vector<KeyCounter> counters(
      tables, KeyCounter(options.data.counting_bytes / std::max<std::size_t>(tables - numbers, 1), runs));
  std::vector<std::vector<double>> samples(tables);

  const auto sort_by_table = [&](WordsByTable& words, RawRow row, std::int64_t number) {
    if (holdout.holds(row, number)) return;
    const bool in_sample = is_sampled(number, sampled);
    const std::uint64_t* next = row.features();
    for (const Feature& feature : encoder.features) {
      const std::uint64_t word = *next++;
      if (feature.type == FeatureType::bag) {
        for (std::uint64_t item = 0; item < word; ++item, next += 2) words[feature.table].push_back(*next);
      } else if (feature.type == FeatureType::category || in_sample) {
        words[feature.table].push_back(word);
      }
    }
  };
  raw.scan("counting values", options.progress, WordsByTable(tables), sort_by_table,
           [&](std::vector<WordsByTable>& results) {
             if (open != nullptr) open->add(results);
             if (options.group.size() > 1) results = deal_keys(options.group, encoder, results);
             parallel_for(static_cast<std::int64_t>(tables), [&](std::size_t table) {
               for (const WordsByTable& words : results) {
                 if (!encoder.tables[table].holds_numbers) {
                   counters[table].add(words[table]);
                   continue;
                 }
                 for (const std::uint64_t word : words[table])
                   samples[table].push_back(std::bit_cast<double>(word));
               }
             });
           });

  const DataOptions& limits = options.data;
  std::vector<Recurrence> recurrence(tables);
  const auto fit_table = [&](std::size_t index) {
    TableCoding& table = encoder.tables[index];
    if (open != nullptr && !table.holds_numbers) {
      recurrence[index] = open->refit(index, table, counters[index]);
      return;
    }
    if (options.base != nullptr) {
      if (!table.holds_numbers) return grow_vocabulary(table, counters[index], options);
      return count_in_bins(table, gather_joined(options.group, "share_numbers()", std::move(samples[index])),
                           sampled);
    }
    if (!table.holds_numbers) {
      CommonKeys common = CommonKeys::from(counters[index], limits.min_count, limits.max_vocabulary);
      common.keys = gather_joined(options.group, "share_keys()", std::move(common.keys));
      common.all_uses = combined(options.group, common.all_uses);
      recurrence[index] = {common.all_uses, combined(options.group, common.recurring_uses)};
      table.vocabulary = Vocabulary::from_counts(std::move(common), limits.max_vocabulary, table.row_counts);
      return;
    }
    table.bins =
        NumberBins::from_sample(gather_joined(options.group, "share_numbers()", std::move(samples[index])),
                                limits.bins, table.row_counts);
    for (std::int64_t& count : table.row_counts) count = std::llround(static_cast<double>(count) / sampled);
  };
  // Collectives must come in order.
  parallel_for(static_cast<std::int64_t>(tables), options.group.size() > 1 ? 1 : get_num_threads(),
               [&](std::size_t index, int) { fit_table(index); });
  return recurrence;
}

// libFM values are factors on embeddings, and a raw income of 50,000 would swamp everything else.
void fit_value_divisors(const RawStore& raw, const Holdout& holdout, const ProgressHandler& progress,
                        Encoder& encoder) {
  // Rows that have been trained keep theirs.
  std::vector<std::vector<bool>> are_new;
  for (TableCoding& table : encoder.tables) {
    are_new.emplace_back(table.value_divisors.size()).resize(table.rows(), true);
    table.value_divisors.resize(table.rows(), 1);
    for (const std::uint32_t row : table.reused_rows) {
      are_new.back()[row] = true;
      table.value_divisors[row] = 1;
    }
  }
  using LargeValues = std::vector<std::pair<float*, float>>;
  const auto find_large = [&](LargeValues& large, RawRow row, std::int64_t number) {
    if (holdout.holds(row, number)) return;
    const std::uint64_t* next = row.features();
    for (const Feature& feature : encoder.features) {
      TableCoding& table = encoder.tables[feature.table];
      for (std::uint64_t items = *next++; items > 0; --items, next += 2) {
        const auto size = static_cast<float>(std::abs(std::bit_cast<double>(next[1])));
        if (size <= 1) continue;
        const std::uint32_t id = table.vocabulary.row(next[0]);
        if (are_new[feature.table][id]) large.emplace_back(&table.value_divisors[id], size);
      }
    }
  };
  raw.scan("scaling values", progress, LargeValues(), find_large,
           [](const std::vector<LargeValues>& results) {
             for (const LargeValues& large : results) {
               for (const auto& [divisor, size] : large) *divisor = std::max(*divisor, size);
             }
           });
}

}  // namespace

std::vector<Recurrence> fit_tables(const RawStore& raw, const Holdout& holdout, const PrepareOptions& options,
                                   Encoder& encoder, SideFiles& side_files) {
  const auto open = options.data.eviction ? std::make_unique<OpenTables>(encoder, options) : nullptr;
  const std::vector<Recurrence> by_table = fit_rows(raw, holdout, options, encoder, open.get());
  if (auto file = open ? open->save() : std::nullopt) side_files.emplace(kAdmissionFile, std::move(*file));
  std::vector<Recurrence> by_column(encoder.schema.columns.size());
  for (const Feature& feature : encoder.features) by_column[feature.column] = by_table[feature.table];
  if (encoder.schema.format == FileFormat::delimited) return by_column;
  fit_value_divisors(raw, holdout, options.progress, encoder);
  for (TableCoding& table : encoder.tables)
    options.group.all_reduce(table.value_divisors, distributed::ReduceOp::max).wait();
  return by_column;
}

}  // namespace holdall::detail
