#include "holdall/data/training/fit_tables.h"

#include <algorithm>
#include <cmath>

#include "holdall/data/vocabulary/open_tables.h"

namespace holdall::detail {
namespace {

// Many columns of numbers get a smaller sample.
constexpr double kSampleValues = 8'000'000;

// Of a table of numbers, the keys are the sampled numbers' bits.
using CountsByTable = std::vector<std::vector<KeyCount>>;

struct BlockValues {
  CountsByTable counts;
  /// Only for open tables.
  WordsByTable uses;
};

void count_cells(const CodedColumn& column, const Mask& cells, std::vector<KeyCount>& counts) {
  std::vector<std::uint32_t> by_code(column.values().size());
  column.for_each_code([&](std::size_t cell, std::uint32_t code) { by_code[code] += cells[cell]; });
  std::size_t end = counts.size();
  counts.resize(end + by_code.size());
  for (std::size_t code = 0; code < by_code.size(); ++code) {
    counts[end] = {column.values()[code], by_code[code]};
    end += by_code[code] != 0 ? 1 : 0;
  }
  counts.resize(end);
}

// Each table's keys in the order of the file.
void list_uses(const CodedBlock& block, const Mask& rows, WordsByTable& uses) {
  struct Keys {
    int table;
    std::vector<std::uint64_t> keys;
    std::vector<std::uint64_t> bag_sizes;
    std::size_t next = 0;
  };
  std::vector<Keys> columns;
  for (const CodedFeature& coded : block.features) {
    if (coded.feature.type != FeatureType::number)
      columns.push_back({coded.feature.table, coded.cells.words(), coded.sizes.words()});
  }
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (auto& [table, keys, bag_sizes, next] : columns) {
      for (std::uint64_t left = bag_sizes.empty() ? 1 : bag_sizes[row]; left > 0; --left, ++next) {
        if (rows[row] != 0) uses[table].push_back(keys[next]);
      }
    }
  }
}

// Gives each key to one rank, which then counts all of its uses. Returns what each rank sent to this one.
std::vector<CountsByTable> deal_keys(const distributed::ProcessGroup& group, const Encoder& encoder,
                                     const std::vector<CountsByTable>& blocks) {
  const std::size_t tables = encoder.tables.size();
  const std::size_t ranks = group.size();
  // A message starts with an item for each table, whose count is the number of that table's items.
  std::vector<std::vector<KeyCount>> messages(ranks, std::vector<KeyCount>(tables));
  for (std::size_t table = 0; table < tables; ++table) {
    const bool stays = encoder.tables[table].holds_numbers;
    for (auto& message : messages) message[table].count = std::ssize(message);
    for (const CountsByTable& counts : blocks) {
      // The counter goes by a key's high bits.
      for (const KeyCount item : counts[table])
        messages[stays ? group.rank() : (item.key & UINT32_MAX) * ranks >> 32].push_back(item);
    }
    for (auto& message : messages) message[table].count = std::ssize(message) - message[table].count;
  }
  std::vector<CountsByTable> dealt;
  for (const auto& message : trade(group, "deal_keys()", messages)) {
    CountsByTable& counts = dealt.emplace_back();
    auto next = message.begin() + static_cast<std::ptrdiff_t>(tables);
    for (const KeyCount head : std::span(message).first(tables)) {
      counts.emplace_back(next, next + head.count);
      next += head.count;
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

  const auto count_block = [&](BlockValues& values, const CodedBlock& block, std::int64_t number) {
    const Mask trained = holdout.trained_rows(block, number);
    Mask in_sample = trained;
    for (std::uint8_t& is_in : in_sample) is_in &= is_sampled(number++, sampled) ? 1 : 0;
    for (const CodedFeature& coded : block.features) {
      count_cells(coded.cells,
                  coded.cells_of(coded.feature.type == FeatureType::number ? in_sample : trained),
                  values.counts[coded.feature.table]);
    }
    if (open != nullptr) list_uses(block, trained, values.uses);
  };
  const auto add_counts = [&](std::size_t table, std::span<const KeyCount> counts) {
    if (!encoder.tables[table].holds_numbers) return counters[table].add(counts);
    for (const auto [bits, count] : counts)
      samples[table].insert(samples[table].end(), count, std::bit_cast<double>(bits));
  };
  raw.scan("counting values", options.progress, BlockValues{CountsByTable(tables), WordsByTable(tables)},
           count_block, [&](std::vector<BlockValues>& results) {
             std::vector<CountsByTable> counts;
             std::vector<WordsByTable> uses;
             for (BlockValues& values : results) {
               counts.push_back(std::move(values.counts));
               uses.push_back(std::move(values.uses));
             }
             if (open != nullptr) open->add(uses);
             if (options.group.size() > 1) counts = deal_keys(options.group, encoder, counts);
             parallel_for(static_cast<std::int64_t>(tables), [&](std::size_t table) {
               for (const CountsByTable& some : counts) add_counts(table, some[table]);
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
  const auto find_large = [&](LargeValues& large, const CodedBlock& block, std::int64_t first_row) {
    const Mask trained = holdout.trained_rows(block, first_row);
    for (const CodedFeature& bag : block.features) {
      TableCoding& table = encoder.tables[bag.feature.table];
      const Mask is_trained = bag.cells_of(trained);
      const std::vector<double> values = bag.weights.reals();
      bag.cells.for_each_code([&](std::size_t cell, std::uint32_t code) {
        const auto size = static_cast<float>(std::abs(values[cell]));
        if (size <= 1 || is_trained[cell] == 0) return;
        const std::uint32_t id = table.vocabulary.row(bag.cells.values()[code]);
        if (are_new[bag.feature.table][id]) large.emplace_back(&table.value_divisors[id], size);
      });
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
