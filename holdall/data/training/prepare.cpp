#include "holdall/data/training/prepare.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/example_reader.h"
#include "holdall/data/infer/new_columns.h"
#include "holdall/data/infer/roles.h"
#include "holdall/data/infer/sparse_columns.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/training/fit_tables.h"
#include "holdall/data/training/held_back.h"
#include "holdall/data/training/leaks.h"
#include "holdall/data/training/memory_shares.h"
#include "holdall/data/training/prepare_interactions.h"
#include "holdall/data/training/training_rows.h"
#include "holdall/data/training/twins.h"
#include "holdall/data/training/value_scales.h"
#include "holdall/data/training/weights.h"
#include "holdall/data/vocabulary/id_file.h"

namespace holdall::detail {
namespace {

// A weighted form of Welford's running mean and variance.
struct RunningMoments {
  void add(double label, double its_weight) {
    if (its_weight == 0) return;
    weight += its_weight;
    const double surprise = label - mean;
    mean += surprise * its_weight / weight;
    squares += its_weight * surprise * (label - mean);
  }

  void operator+=(const RunningMoments& other) {
    if (other.weight == 0) return;
    const double gap = other.mean - mean;
    const double share = other.weight / (weight + other.weight);
    squares += other.squares + gap * gap * weight * share;
    mean += gap * share;
    weight += other.weight;
  }

  double weight = 0;
  double mean = 0;
  double squares = 0;
};

void check_labels_vary(const RunningMoments& moments, const Schema& schema, std::size_t label,
                       std::int64_t rows) {
  const double deviation = std::sqrt(moments.squares / moments.weight);
  if (schema.label_at(label).task == Task::regression && std::abs(moments.mean) > 1e5 * deviation &&
      rows > 1) {
    fail(
        "the label {} is about {:.6g} in every row, and labels are held to 7 digits; subtract a constant "
        "from it",
        quote(schema.label_text(label)), moments.mean);
  }
  if (!(moments.squares > 0)) {
    fail(
        "the label {} does not vary in the {} rows left to train on; are there too few, or are their weights "
        "0?",
        quote(schema.label_text(label)), rows);
  }
}

std::string ids_without_rows(const Encoder& encoder, std::span<const IdTally> by_table,
                             const DataOptions& data) {
  IdTally all;
  std::vector<std::pair<std::int64_t, std::string>> tables;
  for (const Feature& feature : encoder.features) {
    const IdTally& its = by_table[feature.table];
    const std::string& name = encoder.tables[feature.table].name;
    if (!feature.is_main || std::ranges::count(tables, name, &decltype(tables)::value_type::second) != 0)
      continue;
    all += its;
    tables.emplace_back(its.rare + its.without_room, name);
  }
  if (all.rare + all.without_room == 0) return "";
  std::ranges::stable_sort(tables, std::greater(), &decltype(tables)::value_type::first);
  std::vector<std::string> most;
  for (const auto& [count, name] : std::span(tables).first(std::min<std::size_t>(tables.size(), 3))) {
    if (count != 0) most.push_back(fmt::format("{} in {}", format_count(count), quote(name)));
  }
  std::vector<std::string> causes;
  if (all.rare != 0)
    causes.push_back(
        fmt::format("{} are rare, with fewer than data.min_count = {} uses in the rows that are trained on",
                    format_count(all.rare), data.min_count));
  if (all.without_room != 0)
    causes.push_back(fmt::format("{} find no room in data.max_vocabulary = {}",
                                 format_count(all.without_room), format_count(data.max_vocabulary)));
  return fmt::format("{} of {} ids get no row of their own and count as unknown ({}{}): {}",
                     format_count(all.rare + all.without_room), format_count(all.distinct),
                     tables.size() > 3 && tables[3].first != 0 ? "most of all " : "", join(most),
                     join(causes, ", and "));
}

// By column and doubt.
using FirstWarnings = std::map<std::pair<std::string, Doubt>, std::string>;

std::vector<std::string> warnings_of_all(const Ranks& ranks, const FirstWarnings& own) {
  FirstWarnings all;
  std::string packed;
  nlohmann::json::to_cbor(own, packed);
  for (const std::string& bytes : ranks.gather("share_warnings()", packed))
    all.merge(nlohmann::json::from_cbor(bytes).get<FirstWarnings>());
  std::vector<std::string> texts;
  for (auto& [about, text] : all) texts.push_back(std::move(text));
  return texts;
}

std::string checksum_text(const StoredInput& input) { return fmt::format("{:016x}", input.checksum); }

}  // namespace

class Preparation::Steps {
 public:
  Steps(const TrainingInputs& given, const PrepareOptions& options)
      : options_(options),
        ranks_(options.ranks),
        memory_(share_memory(options.data, options.ranks)),
        store_{options.read,
               options.data.temp_dir,
               options.progress,
               options.ranks,
               options.looks_ahead || options.base != nullptr,
               memory_.rows} {
    Inputs train = expand(given.train);
    const Inputs valid = expand(given.valid);
    test_inputs_ = expand(given.test);
    if (train.empty()) fail("there are no training files");
    if (auto warning = drop_repeats(train)) data_.notes.emplace_back(LogLevel::warning, std::move(*warning));
    for (const auto& [held_out, role] :
         {std::pair<const Inputs*, const char*>(&valid, "validation"), {&test_inputs_, "test"}}) {
      for (std::string& warning : leave_out(train, *held_out, role))
        data_.notes.emplace_back(LogLevel::warning, std::move(warning));
    }
    std::vector<SideInput> sides = read_side_inputs(given.joins, options.read, options.progress);
    std::uint64_t sides_checksum = 0;
    for (const SideInput& side : sides) sides_checksum += side.checksum();
    ranks_.verify(sides_checksum, sides.size() == 1 ? sides.front().info.name : "the side files");
    train_input = std::make_unique<StoredInput>(read(train, sides));
    train_input->checksum += sides_checksum;
    attach_side_files(data_.encoder, std::move(sides), options.read);
    store_.memory_bytes = memory_.valid_rows;
    valid_input = read_held_out(valid);
    store_.memory_bytes = 0;
  }

  TrainingData finish(bool heeds_earlier_rows) {
    if (data_.encoder.schema.is_recommender()) {
      prepare_interactions({*train_input, valid_input.get(), read_held_out(test_inputs_).get()}, options_,
                           data_);
      return std::move(data_);
    }
    std::unique_ptr<StoredInput> test = options_.base != nullptr ? read_held_out(test_inputs_) : nullptr;
    prepare_rows(*train_input, test.get(), heeds_earlier_rows);
    train_input.reset();
    if (valid_input) {
      InputWatch watch(data_.encoder);
      data_.held_out.valid = encode_watched(*valid_input, watch, memory_.valid_examples);
      watch.unknown.store_in(data_.encoder.schema);
      valid_input.reset();
    }
    if (!test) test = read_held_out(test_inputs_);
    InputWatch watch(data_.encoder);
    if (test) data_.held_out.test = encode_watched(*test, watch);
    // Later inputs need not have the column.
    data_.has_groups = std::exchange(data_.encoder.schema.group_column, std::nullopt).has_value();
    return std::move(data_);
  }

  std::unique_ptr<StoredInput> train_input;
  std::unique_ptr<StoredInput> valid_input;

 private:
  // Sets the encoder, without what it learns from these rows.
  StoredInput read(const Inputs& inputs, std::span<const SideInput> sides) {
    const std::optional<ResumedReading>& resumed = options_.resumed;
    const Schema* const saved = resumed && resumed->schema ? &*resumed->schema : nullptr;
    const RoleOptions roles{.data = options_.data, .columns = options_.columns, .sides = sides};
    if (options_.base == nullptr && saved == nullptr) {
      InferredInput inferred = infer_schema(inputs, store_, roles, !resumed);
      data_.encoder = Encoder(std::move(inferred.schema), std::move(inferred.fields));
      std::ranges::move(inferred.notes, std::back_inserter(data_.notes));
      return std::move(inferred.input);
    }
    data_.encoder = options_.base != nullptr ? std::move(*options_.base) : Encoder(*saved);
    Schema& schema = data_.encoder.schema;
    schema.weight_use = !resumed           ? WeightUse::importance
                        : saved != nullptr ? saved->weight_use
                                           : WeightUse::factor;
    schema.group_column = group_column_of(schema, options_.data, "the starting model");
    // This run measures them anew.
    for (Column& column : schema.columns) column.unknown.reset();
    if (schema.is_recommender()) return store_input(inputs, store_, schema, Purpose::training);
    GrownInput grown = grow_schema(inputs, store_, schema, roles, !resumed);
    std::ranges::move(grown.notes, std::back_inserter(data_.notes));
    taken_up_ = std::move(grown.taken_up);
    if (!taken_up_.empty()) data_.encoder.grow(std::move(grown.schema));
    if (options_.base == nullptr && schema.format == FileFormat::libfm && schema.normalises_sparse_rows)
      data_.encoder.fields = columns_of_ids(grown.input).fields;
    return std::move(grown.input);
  }

  std::unique_ptr<StoredInput> read_held_out(const Inputs& inputs) const {
    if (inputs.empty()) return nullptr;
    if (data_.encoder.schema.is_recommender())
      return std::make_unique<StoredInput>(store_log(inputs, store_, data_.encoder.schema, LogColumns::both));
    return std::make_unique<StoredInput>(
        store_input(inputs, store_, data_.encoder.schema, Purpose::evaluation));
  }

  void prepare_rows(StoredInput& input, StoredInput* test, bool heeds_earlier_rows) {
    Encoder& encoder = data_.encoder;
    drop_bad_rows(input, encoder, options_.read);
    if (encoder.schema.weight_column && !options_.resumed && are_weights_counts(input, encoder)) {
      encoder.schema.weight_use = WeightUse::count;
      data_.notes.emplace_back(
          LogLevel::info,
          fmt::format("the weights in {} are taken as counts, so each row stands for that many",
                      quote(encoder.schema.columns[encoder.schema.weight_column.value_or(0)].name)));
    }
    const Holdout holdout(input, encoder, valid_input ? 0 : options_.data.holdout, options_.seed,
                          options_.base != nullptr);
    HeldBackRows held_back(options_.base_file(kHeldBackFile), checksum_text(input),
                           holdout.holds_any() && heeds_earlier_rows, options_.data.temp_dir);
    StoredInput judges{.blocks = BlockStore(options_.data.temp_dir, ranks_, options_.progress)};
    if (options_.base != nullptr) {
      held_back.add_judges(judges, encoder.schema);
      encode_at_start(input, holdout, judges, test);
      data_.due_rows = -input.blocks.rows();
      held_back.add_due(input, encoder.schema);
      data_.due_rows += input.blocks.rows();
    }
    FitResult fitted = fit_tables(input, holdout, options_, encoder);
    for (const LabelCensus& census : fitted.labels) {
      if (!encoder.schema.label_at(census.index()).task) census.settle(encoder.schema, options_.data.task);
    }
    if (encoder.schema.group_column) check_can_group(encoder.schema);
    if (encoder.schema.format != FileFormat::delimited)
      fit_value_divisors(input, holdout, fitted.has_factors, encoder);
    data_.auxiliary_files = std::move(fitted.files);
    if (std::string note = ids_without_rows(encoder, fitted.ids, options_.data); !note.empty())
      data_.notes.emplace_back(LogLevel::info, std::move(note));

    // The rows hold the texts of the ids.
    const bool keeps_rows = options_.looks_ahead && options_.data.keep_ids && holdout.holds_any();
    encode(input, holdout, fitted.labels, keeps_rows ? &held_back : nullptr);
    data_.held_out.earlier = encode_plainly(judges, {});
    if (auto file = keeps_rows ? held_back.save(input, encoder.schema) : std::nullopt)
      data_.auxiliary_files.emplace(kHeldBackFile, std::move(*file));
    data_.is_held_back_by_time = holdout.is_by_time();
    if (options_.base != nullptr && !options_.resumed) leave_out_twins();
  }

  void leave_out_twins() {
    const std::int64_t rows = data_.held_out.validation_rows();
    const std::int64_t twins = drop_twins(data_, ranks_, options_.data.temp_dir);
    if (twins == 0) return;
    const bool are_many = twins * 4 > rows;
    data_.notes.emplace_back(
        are_many ? LogLevel::warning : LogLevel::info,
        fmt::format(
            "{} of {} held-back rows do not validate, as rows with the same features are trained on{}",
            format_count(twins), format_count(rows),
            are_many ? "; does this data repeat its own rows, or those of an earlier run?" : ""));
  }

  // A model that has once leant on such a column is useless, and nobody has asked for this one.
  void refuse_new_leak(const LeakSample::Leak& leak) const {
    const NameIndex names(names_of(data_.encoder.schema));
    const auto is_chosen = [&](const ColumnOptions& its) {
      return its.kind && names.find_or_count(its.name) == leak.column;
    };
    if (std::ranges::count(taken_up_, leak.column) == 0 || std::ranges::any_of(options_.columns, is_chosen))
      return;
    fail("the new {}, and otherwise take it up with --kind COLUMN={}", leak.text,
         name_of(data_.encoder.schema.columns[leak.column].kind));
  }

  // Before the vocabularies grow.
  void encode_at_start(const StoredInput& input, const Holdout& holdout, const StoredInput& judges,
                       StoredInput* test) {
    HeldOut& held_out = data_.held_out_at_start.emplace(options_.data.temp_dir);
    for (StoredInput* its : {valid_input.get(), test}) {
      if (its != nullptr) drop_bad_rows(*its, data_.encoder, options_.read);
    }
    if (valid_input) held_out.valid = encode_plainly(*valid_input, taken_up_);
    if (holdout.holds_any()) held_out.valid = encode_plainly(input, taken_up_, &holdout);
    held_out.earlier = encode_plainly(judges, taken_up_);
    if (test != nullptr) held_out.test = encode_plainly(*test, taken_up_);
  }

  // As if the `hidden` columns were missing. With a holdout, only the rows that it holds back.
  ExampleStore encode_plainly(const StoredInput& input, std::span<const std::size_t> hidden,
                              const Holdout* holdout = nullptr) const {
    const Encoder& encoder = data_.encoder;
    std::vector<BoundSource> sources = input.sources;
    for (BoundSource& source : sources) {
      for (const std::size_t column : hidden) source.binding.columns[column] = kAbsent;
    }
    ExampleStore examples(options_.data.temp_dir);
    const auto visit = [&](ExampleWords& words, ColumnBlock& block, const StoredBlock& stored) {
      const BoundSource& source = sources[stored.source];
      std::vector<double> weights;
      if (holdout != nullptr) {
        const RowShare held =
            holdout->split(encoder.read_strictly(source, block, Depth::labels), stored.first_row).held;
        const std::vector<std::uint32_t> rows = held.rows();
        if (rows.empty()) return;
        block = block.select(rows);
        for (const std::uint32_t row : rows) weights.push_back(held.weights[row]);
      }
      FeatureBlock features = encoder.read_strictly(source, block, Depth::features);
      if (holdout != nullptr) features.weights = std::move(weights);
      words = encoder.encode(features);
    };
    input.blocks.scan("encoding", ExampleWords(), visit, [&](const std::vector<ExampleWords>& round) {
      for (const ExampleWords& words : round) examples.append(words);
    });
    examples.finish(ranks_);
    return examples;
  }

  // The input's rows cannot be read afterwards, as the examples take their memory.
  void encode(const StoredInput& input, const Holdout& holdout, std::span<const LabelCensus> censuses,
              HeldBackRows* held_back) {
    const Encoder& encoder = data_.encoder;
    std::optional<IdCollector> ids;
    if (options_.data.keep_ids) ids.emplace(encoder.tables, options_.data.temp_dir);
    UnknownValues unknown(encoder);
    UnmatchedKeys unmatched(encoder);
    std::deque<LeakSample> leaks;
    for (const LabelCensus& census : censuses) leaks.emplace_back(encoder, census, input.blocks.rows());
    std::vector<RunningMoments> moments(censuses.size());
    // The first of each. They wait, as `gather` may run on any thread.
    FirstWarnings warnings;
    struct Parts {
      ExampleWords trained;
      ExampleWords held;
      std::vector<char> packed;
      std::vector<ColumnWarning> warnings;
    };
    const auto visit = [&](Parts& parts, ScannedBlock& scanned) {
      const StoredBlock& stored = *scanned.stored;
      FeatureBlock& features = scanned.features;
      parts = {encoder.encode(features), {}, {}, features.warnings};
      unmatched.add(features);
      // The rows from earlier runs come last, and lack the new columns.
      if (stored.first_row < input.blocks.rows() - data_.due_rows) {
        for (LeakSample& sample : leaks) sample.add(features, stored.first_row);
      }
      for (std::size_t index = 0; ids && index < features.features.size(); ++index) {
        const int table = encoder.features[index].table;
        if (encoder.tables[table].kind == TableKind::ids)
          ids->add(table, features.features[index].rows, features.features[index].texts);
      }
      if (!holdout.holds_any()) return;
      const Split split = holdout.split(features, stored.first_row);
      unknown.add(features, split.held.uses);
      if (held_back != nullptr)
        parts.packed =
            HeldBackRows::pack(scanned.columns, stored.source, scanned.source, encoder.schema, split.held);
      parts.held = select_examples(parts.trained, split.held.weights);
      parts.trained = select_examples(parts.trained, split.trained.weights);
    };
    std::size_t blocks_done = 0;
    const auto gather = [&](std::vector<Parts>& round) {
      input.blocks.release_first(blocks_done += round.size());
      std::vector<ExampleWords> blocks;
      std::vector<Lists<char>> packed;
      for (Parts& parts : round) {
        for_each_example(parts.trained, [&](Example example) {
          for (std::size_t label = 0; label < moments.size(); ++label)
            moments[label].add(example.label(label), example.weight());
        });
        blocks.push_back(std::move(parts.trained));
        data_.held_out.valid.append(parts.held);
        packed.emplace_back().push_back(std::move(parts.packed));
        for (ColumnWarning& warning : parts.warnings) {
          warnings.try_emplace({warning.column, warning.doubt}, std::move(warning.text));
        }
      }
      data_.train.deal(ranks_, std::move(blocks));
      if (held_back != nullptr) held_back->keep(ranks_, std::move(packed));
    };
    const Depth depth = ids || holdout.holds_any() ? Depth::id_texts : Depth::features;
    scan_features(input, encoder, {.stage = "encoding", .depth = depth, .overlaps = true}, Parts(), visit,
                  gather);
    for (std::string& text : warnings_of_all(ranks_, warnings))
      data_.notes.emplace_back(LogLevel::warning, std::move(text));
    unmatched.join(ranks_);
    for (ColumnWarning& warning : unmatched.warnings(input.name))
      data_.notes.emplace_back(LogLevel::warning, std::move(warning.text));
    data_.train.finish(ranks_);
    data_.held_out.valid.finish(ranks_);
    ranks_.merge_each("share_label_moments()", moments);
    for (const RunningMoments& its : moments) {
      // An earlier model knows both classes already.
      if (options_.base == nullptr)
        check_labels_vary(its, encoder.schema, data_.labels.size(), data_.train.size());
      data_.labels.push_back({its.mean, std::sqrt(its.squares / its.weight)});
    }
    data_.mean_weight = moments.front().weight / static_cast<double>(data_.train.size());
    unknown.join(ranks_);
    unknown.store_in(data_.encoder.schema);
    for (LeakSample& sample : leaks) {
      for (LeakSample::Leak& leak : sample.find(ranks_)) {
        refuse_new_leak(leak);
        data_.notes.emplace_back(LogLevel::warning, std::move(leak.text));
      }
    }
    if (auto file = ids ? ids->finish(ranks_, options_.base_file(kIdFile)) : std::nullopt)
      data_.auxiliary_files.emplace(kIdFile, std::move(*file));
  }

  ExampleStore encode_watched(StoredInput& input, InputWatch& watch, std::size_t memory_bytes = 0) const {
    const Encoder& encoder = data_.encoder;
    if (options_.base == nullptr) drop_bad_rows(input, encoder, options_.read);
    ExampleStore examples(options_.data.temp_dir, memory_bytes);
    scan_features(
        input, encoder, {.stage = "encoding", .depth = Depth::id_texts}, EncodedBlock(),
        [&](EncodedBlock& encoded, ScannedBlock& scanned) {
          encoded = encode_block(encoder, scanned, watch);
        },
        [&](const std::vector<EncodedBlock>& round) {
          for (const EncodedBlock& encoded : round) {
            examples.append(encoded.words);
            for (const ColumnWarning& warning : encoded.warnings) watch.warnings.give(warning);
          }
        });
    examples.finish(ranks_);
    watch.unknown.join(ranks_);
    watch.unmatched.join(ranks_);
    if (ranks_.is_first()) watch.warn(find_file(data_.auxiliary_files, kIdFile), input.name);
    return examples;
  }

  const PrepareOptions options_;
  const Ranks ranks_;
  const MemoryShares memory_;
  StoreOptions store_;
  Inputs test_inputs_;
  std::vector<std::size_t> taken_up_;
  TrainingData data_{Encoder({}),
                     {},
                     ExampleStore(options_.data.temp_dir, memory_.examples),
                     HeldOut(options_.data.temp_dir, memory_.valid_examples)};
};

Preparation::Preparation(const TrainingInputs& inputs, const PrepareOptions& options)
    : steps_(std::make_unique<Steps>(inputs, options)) {}

Preparation::~Preparation() = default;

std::string Preparation::rows_checksum() const { return checksum_text(*steps_->train_input); }

std::string Preparation::valid_checksum() const {
  return steps_->valid_input ? checksum_text(*steps_->valid_input) : "";
}

TrainingData Preparation::finish(bool heeds_earlier_rows) { return steps_->finish(heeds_earlier_rows); }

}  // namespace holdall::detail
