#include "holdall/data/training/fit_tables.h"

#include <algorithm>
#include <cmath>

#include "holdall/data/training/training_rows.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/vocabulary/open_tables.h"
#include "holdall/data/vocabulary/shared_counts.h"
#include "holdall/data/vocabulary/waiting_ids.h"

namespace holdall::detail {
namespace {

// Many columns of numbers get a smaller sample, and so does a long vector.
constexpr double kSampleValues = 8'000'000;
constexpr double kSampleVectorValues = 2'000'000;

// What one block adds, by table.
struct BlockValues {
  Lists<KeyCount> counts;
  Lists<double> samples;
  /// Only for open tables: the keys in the order of the file.
  Lists<std::uint64_t> uses;
  std::vector<LabelCensus> labels;
  bool has_factors = false;
};

class TableFitter {
 public:
  TableFitter(const StoredInput& input, const Holdout& holdout, const PrepareOptions& options,
              Encoder& encoder)
      : input_(input),
        holdout_(holdout),
        options_(options),
        ranks_(input.blocks.ranks),
        encoder_(encoder),
        tables_(encoder.tables),
        counts_(tables_.size(), std::ranges::count(tables_, TableKind::ids, &TableCoding::kind), options.data,
                ranks_),
        samples_(tables_.size()) {
    if (options.data.eviction) {
      open_.emplace(tables_, options.data, ranks_, options.base_file(kAdmissionFile));
    } else if (options.looks_ahead || options.base != nullptr) {
      waiting_.emplace(tables_, options.data, ranks_, options.base_file(kWaitingFile));
    }
    double vector_values = 1;
    for (const TableCoding& table : tables_) vector_values += table.length;
    const auto share_of = [&](double rows) {
      return std::min(1.0, std::min(kQuantileRows, rows) / static_cast<double>(input.blocks.rows()));
    };
    number_share_ = share_of(kSampleValues / static_cast<double>(encoder.count_of(FeatureType::number) + 1));
    vector_share_ = share_of(std::max(kSampleVectorValues / vector_values, 200.0));
  }

  FitResult fit() {
    FitResult result{.labels = LabelCensus::for_each_label(encoder_.schema),
                     .ids = std::vector<IdTally>(tables_.size())};
    input_.blocks.scan(
        "counting values", BlockValues(),
        [&](BlockValues& values, const ColumnBlock& block, const StoredBlock& stored) {
          values = values_in(block, stored);
        },
        [&](std::vector<BlockValues>& round) { add(round, result); });
    for (LabelCensus& census : result.labels) census.join(ranks_);
    result.has_factors = ranks_.max<std::int64_t>(result.has_factors ? 1 : 0) != 0;
    ranks_.for_each(tables_.size(), [&](std::size_t index) {
      if (tables_[index].kind != TableKind::ids) return fit_to_sample(index);
      result.ids[index] =
          open_ ? open_->refit(index, tables_[index], counts_[index]) : grow_vocabulary(index);
    });
    if (auto file = open_ ? open_->save() : waiting_ ? waiting_->save() : std::nullopt)
      result.files.emplace(open_ ? kAdmissionFile : kWaitingFile, std::move(*file));
    return result;
  }

 private:
  // Each of a recommender's users and items gets a row, however rare it is.
  bool holds_users_or_items(std::size_t table) const {
    return encoder_.schema.is_recommender() &&
           std::ranges::any_of(encoder_.features, [&](const Feature& feature) {
             return feature.table == static_cast<int>(table) && !encoder_.schema.columns[feature.column].join;
           });
  }

  BlockValues values_in(const ColumnBlock& block, const StoredBlock& stored) const {
    const BoundSource& source = input_.sources[stored.source];
    const FeatureBlock features = encoder_.read_strictly(source, block, Depth::features);
    const std::vector<std::uint32_t> trained = holdout_.split(features, stored.first_row).trained.uses;
    const auto sampled_rows = [&](double share) {
      std::vector<std::uint32_t> rows;
      for (std::uint32_t row = 0; row < trained.size(); ++row) {
        if (trained[row] != 0 && is_sampled(stored.first_row + row, share)) rows.push_back(row);
      }
      return rows;
    };
    const std::vector<std::uint32_t> number_rows = sampled_rows(number_share_);

    BlockValues result{Lists<KeyCount>(tables_.size()), Lists<double>(tables_.size())};
    result.labels = LabelCensus::for_each_label(encoder_.schema);
    for (LabelCensus& census : result.labels) census.add(encoder_, source, block, features);
    for (std::size_t index = 0; index < features.features.size(); ++index) {
      const FeatureValues& values = features.features[index];
      const std::size_t table = encoder_.features[index].table;
      std::vector<double>& sample = result.samples[table];
      if (tables_[table].kind == TableKind::ids) {
        count_keys(values, trained, result.counts[table]);
        if (holds_users_or_items(table))
          std::erase_if(result.counts[table],
                        [blank = key_of("")](KeyCount its) { return its.key == blank; });
        result.has_factors =
            result.has_factors || std::ranges::count(values.weights, 1.0) != std::ssize(values.weights);
      } else if (tables_[table].kind == TableKind::bins) {
        for (const std::uint32_t row : number_rows) sample.push_back(values.numbers[values.codes[row]]);
      } else {
        for (const std::uint32_t row : sampled_rows(vector_share_)) {
          const std::uint32_t first = values.starts[values.codes[row]];
          if (values.keys[first] != 0)
            sample.insert(sample.end(), &values.weights[first],
                          &values.weights[first] + tables_[table].length);
          if (values.keys[first] == 0) sample.resize(sample.size() + tables_[table].length, NAN);
        }
      }
    }
    if (open_) result.uses = list_uses(features, trained);
    return result;
  }

  // An id that only held-back rows have gets the count 0, so that the log can tell of it.
  void count_keys(const FeatureValues& values, std::span<const std::uint32_t> trained,
                  std::vector<KeyCount>& counts) const {
    const std::vector<std::int64_t> uses = values.uses(trained);
    const std::vector<std::int64_t> all_uses =
        holdout_.holds_any() ? values.uses() : std::vector<std::int64_t>();
    const std::int64_t* const present = holdout_.holds_any() ? all_uses.data() : uses.data();
    std::size_t end = counts.size();
    counts.resize(end + uses.size());
    for (std::size_t item = 0; item < uses.size(); ++item) {
      counts[end] = {values.keys[item], uses[item]};
      end += present[item] != 0 ? 1 : 0;
    }
    counts.resize(end);
  }

  Lists<std::uint64_t> list_uses(const FeatureBlock& block, std::span<const std::uint32_t> trained) const {
    Lists<std::uint64_t> uses(tables_.size());
    for (std::size_t row = 0; row < trained.size(); ++row) {
      for (std::size_t index = 0; index < block.features.size() && trained[row] != 0; ++index) {
        const std::size_t table = encoder_.features[index].table;
        if (tables_[table].kind != TableKind::ids) continue;
        const FeatureValues& values = block.features[index];
        const std::uint32_t code = values.codes[row];
        const bool is_bag = !values.starts.empty();
        uses[table].insert(uses[table].end(), values.keys.begin() + (is_bag ? values.starts[code] : code),
                           values.keys.begin() + (is_bag ? values.starts[code + 1] : code + 1));
      }
    }
    return uses;
  }

  void add(std::vector<BlockValues>& round, FitResult& result) {
    std::vector<Lists<KeyCount>> counts;
    std::vector<Lists<std::uint64_t>> uses;
    for (BlockValues& values : round) {
      counts.push_back(std::move(values.counts));
      uses.push_back(std::move(values.uses));
      for (const LabelCensus& census : values.labels) result.labels[census.index()].add(census);
      result.has_factors = result.has_factors || values.has_factors;
      for (std::size_t table = 0; table < values.samples.size(); ++table)
        samples_[table].insert(samples_[table].end(), values.samples[table].begin(),
                               values.samples[table].end());
    }
    if (open_) open_->add(std::move(uses));
    counts_.add(std::move(counts));
  }

  // The known values keep their rows, and the new ones that are common enough get rows after those.
  IdTally grow_vocabulary(std::size_t index) {
    TableCoding& table = tables_[index];
    std::vector<std::int64_t> uses(table.rows());
    const std::int64_t room = std::max<std::int64_t>(options_.data.max_vocabulary - (table.rows() - 1), 0);
    std::int64_t known = 0;
    const auto is_known = [&](KeyCount item) {
      const std::uint32_t row = table.vocabulary.row(item.key);
      if (row != 0) uses[row] = item.count;
      known += row != 0 ? 1 : 0;
      return row != 0;
    };
    std::optional<WaitingList> waiting;
    if (waiting_) waiting = waiting_->open(index);
    CommonKeys common = CommonKeys::from(
        counts_[index], holds_users_or_items(index) ? 1 : options_.data.min_count, room,
        table.rows() == 1 ? std::function<bool(KeyCount)>() : is_known, waiting ? &*waiting : nullptr);
    if (waiting_ && waiting) waiting_->close(index, std::move(*waiting));
    ranks_.sum_each(uses);
    common.all_uses = ranks_.sum(common.all_uses);
    IdTally ids{ranks_.sum(common.ids.distinct), ranks_.sum(common.ids.rare)};
    if (!ranks_.is_alone() && options_.base == nullptr && can_shard_vocabularies(encoder_.schema) &&
        std::min(ids.distinct - ids.rare, room) > kMostReplicatedIds) {
      table.use_shard(VocabularyShard::of_commonest(ranks_, std::move(common), room));
      ids.without_room = ids.distinct - ids.rare - (table.rows() - 1);
      return ids;
    }
    common.keys = ranks_.gather("share_keys()", std::move(common.keys));

    std::vector<std::int64_t> new_counts;
    std::vector<std::uint64_t> keys = commonest_keys(std::move(common), room, new_counts);
    ids.without_room = ids.distinct - ids.rare - ranks_.sum(known) - std::ssize(keys);
    uses.front() = new_counts.front();
    std::ranges::transform(uses, table.row_counts, new_counts.insert(new_counts.begin(), uses.size() - 1, 0),
                           std::plus<>());
    // The earlier uses of an id that has waited move to its row.
    new_counts.front() = std::max<std::int64_t>(new_counts.front(), 0);
    table.row_counts = std::move(new_counts);
    keys.insert(keys.begin(), table.vocabulary.keys().begin(), table.vocabulary.keys().end());
    table.vocabulary = Vocabulary(std::move(keys));
    return ids;
  }

  void fit_to_sample(std::size_t index) {
    TableCoding& table = tables_[index];
    std::vector<double> sample = ranks_.gather("share_numbers()", std::move(samples_[index]));
    std::vector<std::int64_t> counts(table.rows());
    const bool is_new = table.kind == TableKind::vector ? table.value_offsets.empty() : table.rows() == 1;
    if (table.kind == TableKind::vector) {
      if (is_new) table.fit_to_vectors(sample);
      for (std::size_t i = 0; i < sample.size(); ++i) {
        if (!std::isnan(sample[i])) ++counts[1 + i % table.length];
      }
      counts.front() = std::ssize(sample) / table.length - std::ranges::max(counts);
    } else if (!is_new) {
      for (const double value : sample) ++counts[table.bins.code(value).row];
    } else {
      const Feature& feature =
          *std::ranges::find(encoder_.features, static_cast<int>(index), &Feature::table);
      table.bins = NumberBins::from_sample(
          std::move(sample), options_.data.bins,
          encoder_.schema.columns[feature.column].normalisation.cuts_between_values, counts);
    }
    const double share = table.kind == TableKind::vector ? vector_share_ : number_share_;
    table.row_counts.resize(counts.size());
    for (std::size_t row = 0; row < counts.size(); ++row)
      table.row_counts[row] += std::llround(static_cast<double>(counts[row]) / share);
  }

  const StoredInput& input_;
  const Holdout& holdout_;
  const PrepareOptions& options_;
  const Ranks& ranks_;
  const Encoder& encoder_;
  std::vector<TableCoding>& tables_;
  SharedCounts counts_;
  std::optional<OpenTables> open_;
  std::optional<WaitingIds> waiting_;
  Lists<double> samples_;
  double number_share_ = 1;
  double vector_share_ = 1;
};

}  // namespace

FitResult fit_tables(const StoredInput& input, const Holdout& holdout, const PrepareOptions& options,
                     Encoder& encoder) {
  return TableFitter(input, holdout, options, encoder).fit();
}

}  // namespace holdall::detail
