#include "holdall/data/prepare.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/data/infer_schema.h"
#include "holdall/data/row_reader.h"

namespace holdall::detail {
namespace {

// Quantiles come from a sample of this many rows, or fewer when there are many columns.
constexpr double kSampleRows = 100'000;
constexpr double kSampleValues = 8'000'000;

bool is_sampled(std::int64_t row, double share) { return unit_interval(random_bits(0, row)) < share; }

// The parsed rows, on disk.
class RawStore {
 public:
  explicit RawStore(const std::string& temp_dir) : spill_(temp_dir) {}

  void append(std::span<const RawBlock> blocks) {
    const std::size_t first = blocks_.size();
    for (const RawBlock& block : blocks) blocks_.push_back({{}, std::exchange(rows_, rows_ + block.rows)});
    parallel_for(std::ssize(blocks),
                 [&](std::size_t i) { blocks_[first + i].extent = spill_.append(blocks[i].words); });
  }

  // Calls `visit(result, row, row number)` for every row, on all threads, with one Result for each block.
  // `gather` then gets the Results of some blocks at a time, in order.
  template <class Result, class Visit, class Gather>
  void scan(std::string_view stage, const ProgressHandler& progress, const Result& empty, const Visit& visit,
            const Gather& gather) const {
    const std::size_t per_round = std::min(4 * static_cast<std::size_t>(get_num_threads()), std::size_t{128});
    for (std::size_t first = 0; first < blocks_.size(); first += per_round) {
      std::vector<Result> results(std::min(per_round, blocks_.size() - first));
      parallel_for(std::ssize(results), [&](std::size_t i) {
        std::int64_t number = blocks_[first + i].first_row;
        Result result = empty;
        for_each_row(spill_.read<std::uint64_t>(blocks_[first + i].extent),
                     [&](RawRow row) { visit(result, row, number++); });
        results[i] = std::move(result);
      });
      gather(results);
      if (progress)
        progress({stage, static_cast<double>(first) / static_cast<double>(blocks_.size()),
                  blocks_[first].first_row});
    }
  }

  std::int64_t rows() const { return rows_; }

 private:
  struct Block {
    Spill::Extent extent;
    std::int64_t first_row;
  };
  Spill spill_;
  std::vector<Block> blocks_;
  std::int64_t rows_ = 0;
};

// Decides between classification and regression.
class LabelCensus {
 public:
  void add(const RawBlock& block) {
    if (first_unusual_.empty()) first_unusual_ = block.first_unusual_label;
    for_each_row(block.words, [&](RawRow row) {
      if (values_.size() < 3) values_.insert(row.label());
      ++(row.label() == 0 || std::abs(row.label()) == 1 ? usual_ : unusual_);
    });
  }

  void settle(Schema& schema, std::optional<Task> wanted) const {
    const std::string name = quote(schema.label_text());
    if (values_.size() == 1)
      fail("the label {} is {} in every row, so there is nothing to learn", name, *values_.begin());
    if (values_.size() > 2 && wanted == Task::classification) {
      fail("the label {} has more than two values; to classify, give a rule such as --label 'rating>=4'",
           name);
    }
    if (values_.size() > 2 && !wanted && unusual_ == 0) {
      fail(
          "the label {} has the values -1, 0 and 1; give a rule such as --label {}, or set "
          "data.task=regression",
          name, quote(schema.label_text() + ">0"));
    }
    if (values_.size() > 2 && !wanted && unusual_ != 0 && unusual_ * 100 < usual_) {
      fail(
          "{}, though nearly all are 0 or 1; correct it, give a rule such as --label {}, or set "
          "data.task=regression",
          first_unusual_, quote(schema.label_text() + ">0"));
    }
    schema.label.task = wanted.value_or(values_.size() == 2 ? Task::classification : Task::regression);
    if (schema.label.task == Task::regression) return;
    schema.label.negative = *values_.begin();
    schema.label.positive = *values_.rbegin();
  }

 private:
  std::set<double> values_;
  std::int64_t usual_ = 0;
  std::int64_t unusual_ = 0;
  std::string first_unusual_;
};

// Which rows are held back: those from a time on, or else a random share.
class Holdout {
 public:
  Holdout(const RawStore& raw, const Schema& schema, const PrepareOptions& options)
      : share_(options.hold_back ? options.data.holdout : 0), key_(random_bits(options.seed, 'h')) {
    if (share_ == 0 || !schema.time_column) return;
    std::vector<double> times;
    const double sampled = kSampleRows / static_cast<double>(raw.rows());
    raw.scan(
        "ordering by time", options.progress, std::vector<double>(),
        [&](std::vector<double>& some, RawRow row, std::int64_t number) {
          if (is_sampled(number, sampled)) some.push_back(row.time());
        },
        [&](const auto& results) {
          for (const auto& some : results) times.insert(times.end(), some.begin(), some.end());
        });
    std::ranges::sort(times);
    const auto later = std::ranges::upper_bound(times, times.front());
    if (later == times.end()) {
      fail("column {} has one time only, so no rows are the latest",
           quote(schema.columns[*schema.time_column].name));
    }
    const auto held =
        std::clamp<std::size_t>(std::llround(share_ * static_cast<double>(times.size())), 1, times.size());
    from_time_ = std::max(times[times.size() - held], *later);
  }

  bool holds(RawRow row, std::int64_t number) const {
    return from_time_ ? row.time() >= *from_time_
                      : share_ > 0 && unit_interval(random_bits(key_, number)) < share_;
  }

 private:
  double share_;
  std::uint64_t key_;
  std::optional<double> from_time_;
};

void fit_tables(const RawStore& raw, const Holdout& holdout, const PrepareOptions& options,
                Encoder& encoder) {
  const std::size_t tables = encoder.tables.size();
  const std::size_t numbers = encoder.count_of(FeatureType::number);
  const double sample_rows = std::min(kSampleRows, kSampleValues / static_cast<double>(numbers + 1));
  const double sampled = std::min(1.0, sample_rows / static_cast<double>(raw.rows()));
  Spill runs(options.data.temp_dir);
  std::vector<KeyCounter> counters(
      tables, KeyCounter(options.data.counting_bytes / std::max<std::size_t>(tables - numbers, 1), runs));
  std::vector<std::vector<double>> samples(tables);

  using WordsByTable = std::vector<std::vector<std::uint64_t>>;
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
           [&](const auto& results) {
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

  parallel_for(static_cast<std::int64_t>(tables), [&](std::size_t index) {
    TableCoding& table = encoder.tables[index];
    if (!table.holds_numbers) {
      table.vocabulary = Vocabulary::from_counts(counters[index], options.data.min_count,
                                                 options.data.max_vocabulary, table.row_counts);
      return;
    }
    table.bins = NumberBins::from_sample(std::move(samples[index]), options.data.bins, table.row_counts);
    for (std::int64_t& count : table.row_counts) count = std::llround(static_cast<double>(count) / sampled);
  });
}

// libFM values are factors on embeddings, and a raw income of 50,000 would swamp everything else.
void fit_value_divisors(const RawStore& raw, const Holdout& holdout, const ProgressHandler& progress,
                        Encoder& encoder) {
  for (TableCoding& table : encoder.tables) table.value_divisors.assign(table.rows(), 1);
  using LargeValues = std::vector<std::pair<float*, float>>;
  const auto find_large = [&](LargeValues& large, RawRow row, std::int64_t number) {
    if (holdout.holds(row, number)) return;
    const std::uint64_t* next = row.features();
    for (const Feature& feature : encoder.features) {
      TableCoding& table = encoder.tables[feature.table];
      for (std::uint64_t items = *next++; items > 0; --items, next += 2) {
        const auto size = static_cast<float>(std::abs(std::bit_cast<double>(next[1])));
        if (size > 1) large.emplace_back(&table.value_divisors[table.vocabulary.row(next[0])], size);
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

// A weighted form of Welford's running mean and variance.
struct RunningMoments {
  void add(std::span<const std::uint32_t> words) {
    for (std::size_t start = 0; start < words.size(); start += words[start]) {
      const double label = example_label(&words[start]);
      const double its_weight = example_weight(&words[start]);
      if (its_weight == 0) continue;
      weight += its_weight;
      const double surprise = label - mean;
      mean += surprise * its_weight / weight;
      squares += its_weight * surprise * (label - mean);
    }
  }

  double weight = 0;
  double mean = 0;
  double squares = 0;
};

}  // namespace

TrainingData prepare_training(const Paths& files, const PrepareOptions& options) {
  if (files.empty()) fail("there are no training files");
  Source first(files.front(), options.read);
  Schema schema = infer_schema(first, options.data, options.columns);
  RawStore raw(options.data.temp_dir);
  LabelCensus census;
  const ReadJob job{schema, Purpose::training, {}, options.progress, [&](std::span<RawBlock> blocks) {
                      raw.append(blocks);
                      for (const RawBlock& block : blocks) census.add(block);
                    }};
  read_rows(first, job);
  read_rows(std::span(files).subspan(1), options.read, job);
  if (raw.rows() == 0) fail("{} has no rows", first.name());
  census.settle(schema, options.data.task);

  const Holdout holdout(raw, schema, options);
  TrainingData data{
      Encoder(schema), {}, ExampleStore(options.data.temp_dir), ExampleStore(options.data.temp_dir)};
  fit_tables(raw, holdout, options, data.encoder);
  if (schema.format == FileFormat::libfm) fit_value_divisors(raw, holdout, options.progress, data.encoder);

  using Parts = std::array<std::vector<std::uint32_t>, 2>;
  RunningMoments moments;
  raw.scan(
      "encoding", options.progress, Parts(),
      [&](Parts& parts, RawRow row, std::int64_t number) {
        data.encoder.encode(row, parts[holdout.holds(row, number) ? 1 : 0]);
      },
      [&](const std::vector<Parts>& results) {
        for (const auto& [train, held_back] : results) {
          moments.add(train);
          data.train.append(train);
          data.held_back.append(held_back);
        }
      });
  data.train.finish();
  data.held_back.finish();
  if (schema.label.task == Task::regression &&
      std::abs(moments.mean) > 1e5 * std::sqrt(moments.squares / moments.weight) && data.train.size() > 1) {
    fail(
        "the label {} is about {:.6g} in every row, and labels are held to 7 digits; subtract a constant "
        "from it",
        quote(schema.label_text()), moments.mean);
  }
  if (!(moments.squares > 0)) {
    fail(
        "the label {} does not vary in the {} rows left to train on; are there too few, or are their weights "
        "0?",
        quote(schema.label_text()), data.train.size());
  }
  data.labels = {moments.mean, std::sqrt(moments.squares / moments.weight),
                 moments.weight / static_cast<double>(data.train.size())};
  return data;
}

ExampleStore prepare_evaluation(const Paths& files, const Encoder& encoder, const PrepareOptions& options) {
  ExampleStore store(options.data.temp_dir);
  read_rows(files, options.read,
            {encoder.schema, Purpose::evaluation, {}, options.progress, [&](std::span<RawBlock> blocks) {
               for (const auto& words : encoder.encode(blocks)) store.append(words);
             }});
  store.finish();
  if (!files.empty() && store.size() == 0) fail("{} has no rows", display(files.front()));
  return store;
}

}  // namespace holdall::detail
