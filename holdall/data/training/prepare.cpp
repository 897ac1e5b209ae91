#include "holdall/data/training/prepare.h"

#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/block_encoder.h"
#include "holdall/data/infer/infer_schema.h"
#include "holdall/data/reading/reader.h"
#include "holdall/data/source/inputs.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/training/fit_tables.h"
#include "holdall/data/training/label_census.h"
#include "holdall/data/vocabulary/id_file.h"

namespace holdall::detail {
namespace {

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

  void join(const distributed::ProcessGroup& group) {
    if (group.size() == 1) return;
    for (const RunningMoments& its :
         gather_joined(group, "share_label_moments()", std::vector{std::exchange(*this, {})})) {
      if (its.weight == 0) continue;
      const double gap = its.mean - mean;
      const double share = its.weight / (weight + its.weight);
      squares += its.squares + gap * gap * weight * share;
      mean += gap * share;
      weight += its.weight;
    }
  }

  double weight = 0;
  double mean = 0;
  double squares = 0;
};

Schema schema_of(Source& source, const PrepareOptions& options, std::vector<std::string>& notes) {
  Schema schema = infer_schema(source, options.data, options.columns, LabelNeed::required, &notes);
  const CellStyle style = bind_columns(source, schema, Purpose::training, {}).style;
  schema.decimal = style.decimal;
  schema.date_order = style.date_order;
  return schema;
}

// For a schema with fewer features.
Encoder with_schema(Encoder fitted, Schema schema) {
  Encoder encoder(std::move(schema));
  auto next = fitted.tables.begin();
  for (TableCoding& table : encoder.tables) {
    next = std::ranges::find(next, fitted.tables.end(), table.name, &TableCoding::name);
    table = std::move(*next++);
  }
  return encoder;
}

// The examples to train on, and those that are held back.
using Parts = std::array<std::vector<std::uint32_t>, 2>;

Parts split_examples(std::vector<std::uint32_t> words, const Mask& trained) {
  std::vector<std::uint32_t> held_back;
  std::uint32_t* next = words.data();
  std::uint32_t* kept_end = next;
  for (const std::uint8_t is_trained : trained) {
    std::uint32_t* const example = std::exchange(next, next + *next);
    if (is_trained == 0) {
      held_back.insert(held_back.end(), example, next);
    } else {
      kept_end = kept_end == example ? next : std::copy(example, next, kept_end);
    }
  }
  words.resize(kept_end - words.data());
  return {std::move(words), std::move(held_back)};
}

}  // namespace

TrainingData prepare_training(const Paths& paths, const PrepareOptions& options) {
  const Paths files = expand_paths(paths);
  if (files.empty()) fail("there are no training files");
  BlockShare share(options.group, files);
  std::span<const std::filesystem::path> later = files;
  std::optional<Source> first;
  std::vector<std::string> notes;
  Schema schema =
      options.base != nullptr
          ? options.base->schema
          : schema_of(first.emplace(Source::first_with_rows(later, options.read)), options, notes);
  RawStore raw(Encoder(schema).features, options.data.temp_dir, options.group);
  LabelCensus census;
  auto ids = std::make_unique<IdCollector>(schema, options);
  const ReadJob job{schema,
                    Purpose::training,
                    {},
                    options.progress,
                    [&](std::span<RawBlock> blocks) {
                      raw.append(blocks);
                      ids->add(blocks);
                      for (const RawBlock& block : blocks) census.add(block);
                    },
                    &share,
                    options.data.keep_ids,
                    true,
                    &raw.features()};
  if (first) read_rows(*first, job);
  read_rows(later, options.read, job);
  share.verify();
  raw.finish();
  census.join(options.group);
  if (raw.rows() == 0) fail("{} has no rows", first ? first->name() : display(files.front()));
  if (options.base == nullptr) census.settle(schema, options.data.task);

  const Holdout holdout(raw, schema, options);
  TrainingData data{options.base != nullptr ? std::move(*options.base) : Encoder(schema),
                    {},
                    ExampleStore(options.data.temp_dir),
                    ExampleStore(options.data.temp_dir)};
  data.notes = std::move(notes);
  Schema final_schema = schema;
  const std::string one_offs = ignore_one_offs(
      final_schema, fit_tables(raw, holdout, options, data.encoder, data.side_files), options.columns);
  if (!one_offs.empty()) {
    data.notes.push_back(one_offs);
    data.encoder = with_schema(std::move(data.encoder), std::move(final_schema));
  }

  if (auto file = options.data.keep_ids ? ids->finish(data.encoder) : std::nullopt)
    data.side_files.emplace(kIdFile, std::move(*file));
  // Its temporary file is about as large as the examples, which can now take its room.
  ids.reset();

  RunningMoments moments;
  raw.scan(
      "encoding", options.progress, Parts(),
      [&](Parts& parts, const CodedBlock& block, std::int64_t first_row) {
        parts = split_examples(encode_block(data.encoder, block), holdout.trained_rows(block, first_row));
      },
      [&](const std::vector<Parts>& results) {
        std::vector<std::span<const std::uint32_t>> blocks;
        for (const auto& [train, held_back] : results) {
          moments.add(train);
          blocks.emplace_back(train);
          data.held_back.append(held_back);
        }
        data.train.deal(options.group, blocks);
      },
      true);
  data.train.finish(options.group);
  data.held_back.finish(options.group);
  moments.join(options.group);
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

ExampleStore prepare_evaluation(const Paths& paths, const Encoder& encoder, const PrepareOptions& options) {
  const Paths files = expand_paths(paths);
  ExampleStore store(options.data.temp_dir);
  BlockShare share(options.group, files);
  read_rows(files, options.read,
            {encoder.schema,
             Purpose::evaluation,
             {},
             options.progress,
             [&](std::span<RawBlock> blocks) {
               for (const auto& words : encoder.encode(blocks)) store.append(words);
             },
             &share});
  share.verify();
  store.finish(options.group);
  if (!files.empty() && store.size() == 0) fail("{} has no rows", display(files.front()));
  return store;
}

}  // namespace holdall::detail
