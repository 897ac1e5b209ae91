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
#include "holdall/io/checksum.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/inference/importance.h"
#include "holdall/model/objective/label_scorer.h"
#include "holdall/model/objective/scorer.h"

namespace holdall::detail {
namespace {

/// `is_good` is empty if all rows are.
using Consumer = std::function<void(Examples, std::span<const std::uint8_t> is_good, const Predictions&)>;

// Every rank parses all rows, predicts its slice of them, and gets the others' predictions.
void run_on_inputs(InferenceModel& model, const Inputs& given, const ReadOptions& read, Purpose purpose,
                   std::span<const std::string> keep, const ProgressHandler& progress,
                   const Consumer& consume) {
  const distributed::ProcessGroup& group = model.group;
  if (model.tower)
    fail("the model is a recommender, which makes lists and predicts no label; use recommend or similar");
  model.unpark();
  const std::size_t ranks = group.size();
  ForwardPass pass(model);
  // An error between two collectives is this rank's alone.
  bool is_in_collective = false;
  const auto predict_block = [&](const EncodedBlock& block) {
    // Ranks that read different files must not mix their predictions.
    const std::string what = ranks == 1 ? ""
                                        : "predict(rows with the checksum " +
                                              checksum(std::as_bytes(std::span(block.words))) + ')';
    const std::vector<Example> examples = list_examples(block.words);
    for (std::size_t first = 0; first < examples.size(); first += ranks * kPredictionBatch) {
      const Examples some =
          std::span(examples).subspan(first, std::min(ranks * kPredictionBatch, examples.size() - first));
      is_in_collective = true;
      if (ranks > 1) agree(group, what);
      const std::size_t start = some.size() * group.rank() / ranks;
      const auto own = pass.predict(some.subspan(start, some.size() * (group.rank() + 1) / ranks - start));
      std::vector<float> values =
          all_gather(group, "share_predictions()", std::vector(own.begin(), own.end()));
      is_in_collective = false;
      const auto is_good = block.is_good.empty() ? std::span(block.is_good)
                                                 : std::span(block.is_good).subspan(first, some.size());
      for (std::size_t row = 0; row < is_good.size(); ++row) {
        if (is_good[row] == 0) std::fill_n(&values[row * model.labels()], model.labels(), NAN);
      }
      consume(some, is_good,
              {values, std::span(block.kept).subspan(first * keep.size(), some.size() * keep.size())});
    }
  };
  try {
    config::validate(read);
    const Inputs inputs = expand(given);
    Ranks(group).refuse_pipes(inputs);
    // Rows come a few at a time, so what is odd about them shows only over many calls.
    const bool are_rows = std::ranges::all_of(inputs, [](const Input& input) {
      return input.source && input.source->info().kind == SourceKind::rows;
    });
    std::optional<InputWatch> own_watch;
    InputWatch& watch = are_rows ? *model.watch : own_watch.emplace(model.encoder);
    read_examples(inputs,
                  {model.encoder, read, purpose, keep, model.temp_dir, progress, watch, predict_block});
    if (group.rank() == 0) watch.warn(model.id_file());
  } catch (const std::exception& error) {
    if (ranks > 1 && !is_in_collective) GroupState::of(group).refuse(error.what());
    throw;
  }
  if (ranks > 1) agree(group, "finish_predicting()");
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
  run_on_inputs(
      model, inputs, read, Purpose::prediction, keep, progress,
      [&](Examples, std::span<const std::uint8_t>, const Predictions& predictions) { consume(predictions); });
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
  run_on_inputs(
      model, inputs, read, Purpose::evaluation, std::span(&options.group, has_groups ? 1 : 0), progress,
      [&](Examples examples, std::span<const std::uint8_t> is_good, const Predictions& predictions) {
        for (std::size_t i = 0; i < examples.size(); ++i) {
          if (!is_good.empty() && is_good[i] == 0) continue;
          scorer.add(predictions.values.subspan(i * model.labels(), model.labels()), examples[i],
                     has_groups ? group_key_of(Value::text(predictions.kept[i]), group_column, {}) : 0);
          if (stored) stored->append(examples[i].words());
        }
      });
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
