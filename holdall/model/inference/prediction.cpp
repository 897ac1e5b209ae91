#include "holdall/model/inference/prediction.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/fields.h"
#include "holdall/data/infer/roles.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/ids.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/inference/importance.h"
#include "holdall/model/objective/label_scorer.h"
#include "holdall/model/objective/scorer.h"

namespace holdall::detail {
namespace {

// Gets a block of this rank's rows and their predictions, which are NaN for a bad row. It may hold
// collectives.
using Consumer = std::function<void(const EncodedBlock&, Examples, std::vector<float>)>;

void run_on_inputs(InferenceModel& model, const Inputs& given, const ReadOptions& read, Purpose purpose,
                   std::span<const std::string> keep, const ProgressHandler& progress,
                   const Consumer& consume) {
  const Ranks ranks(model.group);
  if (model.tower)
    fail("the model is a recommender, which makes lists and predicts no label; use recommend or similar");
  model.unpark();
  ForwardPass pass(model);
  const auto predict_block = [&](const EncodedBlock& block) {
    const std::vector<Example> examples = list_examples(block.words);
    std::vector<float> values;
    values.reserve(examples.size() * model.labels());
    Examples rest = examples;
    // A rank that has run out of rows still serves the others' lookups.
    for (std::size_t done = 0, most = ranks.max(examples.size()); done < most; done += kPredictionBatch) {
      const Examples some = rest.first(std::min(kPredictionBatch, rest.size()));
      std::ranges::copy(pass.predict(some), std::back_inserter(values));
      rest = rest.subspan(some.size());
    }
    for (std::size_t row = 0; row < block.is_good.size(); ++row) {
      if (block.is_good[row] == 0) std::fill_n(&values[row * model.labels()], model.labels(), NAN);
    }
    consume(block, examples, std::move(values));
  };
  Inputs inputs;
  try {
    config::validate(read);
    inputs = expand(given);
    ranks.refuse_pipes(inputs);
    // A missing file is bad input to the other ranks too.
    for (const Input& input : inputs) {
      if (!ranks.is_alone() && !input.source) File::open(input.path);
    }
  } catch (const std::exception& error) {
    if (!ranks.is_alone()) GroupState::of(model.group).refuse(error.what());
    throw;
  }
  if (!ranks.is_alone())
    agree(model.group,
          fmt::format("{}(keep=[{}])", purpose == Purpose::prediction ? "predict" : "evaluate", join(keep)));
  // Rows come a few at a time, so what is odd about them shows only over many calls.
  const bool are_rows = ranks.max<int>(std::ranges::all_of(inputs, [](const Input& input) {
    return input.source && input.source->info().kind == SourceKind::rows;
  })) != 0;
  std::optional<InputWatch> own_watch;
  InputWatch& watch = are_rows ? *model.watch : own_watch.emplace(model.encoder);
  read_examples(inputs,
                {model.encoder, read, purpose, keep, model.temp_dir, progress, watch, ranks, predict_block});
  if (!are_rows) {
    watch.unknown.join(ranks);
    watch.unmatched.join(ranks);
  }
  if (ranks.is_first()) watch.warn(model.id_file());
}

// Those of all ranks, in order.
std::vector<std::string> gather_cells(const Ranks& ranks, const std::vector<std::string>& own) {
  std::vector<std::size_t> lengths;
  std::vector<char> bytes;
  for (const std::string& cell : own) {
    lengths.push_back(cell.size());
    bytes.insert(bytes.end(), cell.begin(), cell.end());
  }
  bytes = ranks.gather("share_kept_cells()", std::move(bytes));
  std::vector<std::string> all;
  for (const char* next = bytes.data();
       const std::size_t length : ranks.gather("share_lengths()", std::move(lengths)))
    all.emplace_back(std::exchange(next, next + length), length);
  return all;
}

// The column as the model knows it, for the spellings of its values.
Column column_named(const Schema& schema, const std::string& name) {
  const std::optional<std::size_t> known = NameIndex(names_of(schema)).find(name);
  if (!known) return {.kind = ColumnKind::ignored};
  check_group_column(schema, *known, name);
  return schema.columns[*known];
}

}  // namespace

void predict_inputs(InferenceModel& model, const Inputs& inputs, const ReadOptions& read,
                    std::span<const std::string> keep, const std::function<void(const Predictions&)>& consume,
                    const ProgressHandler& progress) {
  const Ranks ranks(model.group);
  run_on_inputs(model, inputs, read, Purpose::prediction, keep, progress,
                [&](const EncodedBlock& block, Examples, std::vector<float> values) {
                  values = ranks.gather("share_predictions()", std::move(values));
                  if (values.empty()) return;
                  if (ranks.is_alone()) return consume({values, block.kept});
                  const std::vector<std::string> kept =
                      keep.empty() ? block.kept : gather_cells(ranks, block.kept);
                  ranks.together("take_predictions()", [&] { consume({values, kept}); });
                });
}

Metrics evaluate_inputs(InferenceModel& model, const Inputs& inputs, const ReadOptions& read,
                        const ProgressHandler& progress, const EvaluateOptions& options) {
  if (inputs.empty()) fail("there are no files to evaluate on");
  const Schema& schema = model.encoder.schema;
  const bool has_groups = !options.group.empty();
  if (has_groups) check_can_group(schema);
  const Column group_column = has_groups ? column_named(schema, options.group) : Column();
  LabelScorer scorer(schema, model.objectives, has_groups);
  std::optional<ExampleStore> stored;
  if (options.importance) stored.emplace(model.temp_dir);
  run_on_inputs(model, inputs, read, Purpose::evaluation, std::span(&options.group, has_groups ? 1 : 0),
                progress,
                [&](const EncodedBlock& block, Examples examples, const std::vector<float>& values) {
                  ExampleWords good;
                  on_all_or_none(model.group, "score_rows()", [&] {
                    for (std::size_t i = 0; i < examples.size(); ++i) {
                      if (!block.is_good.empty() && block.is_good[i] == 0) continue;
                      scorer.add(std::span(values).subspan(i * model.labels(), model.labels()), examples[i],
                                 has_groups ? group_key_of(Value::text(block.kept[i]), group_column, {}) : 0);
                      if (stored) std::ranges::copy(examples[i].words(), std::back_inserter(good));
                    }
                  });
                  if (stored) stored->append(all_gather(model.group, "share_examples()", std::move(good)));
                });
  scorer.join(model.group);
  Metrics metrics = scorer.finish();
  if (metrics.rows == 0)
    fail("{} has no rows{}", inputs.front().name(),
         model.encoder.schema.weight_column ? ", or only those of weight 0" : "");
  if (!stored) return metrics;
  // Each rank has all rows and repeats the work, so that the result is that of one process.
  stored->finish(Ranks());
  Importance importance = measure_importance(model, *stored, INT64_MAX, progress);
  for (std::size_t label = 0; label < model.labels(); ++label)
    metrics.by_label()[label].importance = std::move(importance.by_label[label]);
  return metrics;
}

}  // namespace holdall::detail
