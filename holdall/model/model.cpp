#include "holdall/model/model.h"

#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/config/fields.h"
#include "holdall/data/reading/reader.h"
#include "holdall/data/source/inputs.h"
#include "holdall/data/source/ranks.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/io/checksum.h"
#include "holdall/model/forward_pass.h"
#include "holdall/model/model_export.h"
#include "holdall/model/model_folder.h"
#include "holdall/model/model_saving.h"
#include "holdall/model/scorer.h"
#include "holdall/model/unseen_values.h"

namespace holdall {
namespace {

using Examples = std::span<const std::uint32_t* const>;
using Consumer = std::function<void(Examples, const Predictions&)>;

// Every rank parses all rows, predicts its slice of them, and gets the others' predictions.
void predict_files(detail::ModelState& model, const Paths& paths, const ReadOptions& read,
                   detail::Purpose purpose, std::span<const std::string> keep,
                   const ProgressHandler& progress, const Consumer& consume) {
  const distributed::ProcessGroup& group = model.group;
  model.unpark();
  const std::size_t ranks = group.size();
  detail::ForwardPass pass(model);
  // An error between two collectives is this rank's alone.
  bool is_in_collective = false;
  bool is_first_block = true;
  const auto predict_blocks = [&](std::span<detail::RawBlock> blocks) {
    const auto encoded = model.encoder.encode(blocks);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      // Ranks that read different files must not mix their predictions.
      const std::string what = ranks == 1
                                   ? ""
                                   : "predict(rows with the checksum " +
                                         detail::checksum(std::as_bytes(std::span(encoded[index]))) + ')';
      std::vector<const std::uint32_t*> examples;
      detail::list_examples(encoded[index], examples);
      if (std::exchange(is_first_block, false) && group.rank() == 0)
        detail::warn_of_unseen_values(model.encoder, examples);
      for (std::size_t first = 0; first < examples.size(); first += ranks * detail::kPredictionBatch) {
        const Examples some = std::span(examples).subspan(
            first, std::min(ranks * detail::kPredictionBatch, examples.size() - first));
        is_in_collective = true;
        if (ranks > 1) detail::agree(group, what);
        const std::size_t start = some.size() * group.rank() / ranks;
        const auto own = pass.predict(some.subspan(start, some.size() * (group.rank() + 1) / ranks - start));
        std::vector<float> values =
            detail::gather_joined(group, "share_predictions()", std::vector(own.begin(), own.end()));
        is_in_collective = false;
        for (std::size_t row = 0; row < some.size(); ++row) {
          if (detail::example_weight(some[row]) == detail::kStandInWeight) values[row] = NAN;
        }
        consume(
            some,
            {values, std::span(blocks[index].kept).subspan(first * keep.size(), some.size() * keep.size())});
      }
    }
  };
  try {
    config::validate(read);
    const Paths files = detail::expand_paths(paths);
    detail::refuse_pipes(group, files);
    detail::read_rows(files, read, {model.encoder.schema, purpose, keep, progress, predict_blocks});
  } catch (const std::exception& error) {
    if (ranks > 1 && !is_in_collective) detail::GroupState::of(group).refuse(error.what());
    throw;
  }
  if (ranks > 1) detail::agree(group, "finish_predicting()");
}

}  // namespace

Model Model::load(const std::filesystem::path& folder) { return load_with(folder, {}); }

Model Model::load_with(const std::filesystem::path& folder, const LoadOptions& options) {
  return Model(detail::read_model(folder, options));
}

void Model::save(const std::filesystem::path& folder) const {
  state_->is_export() ? export_to(folder) : detail::write_model(*state_, folder);
}

void Model::export_to(const std::filesystem::path& folder, const ExportOptions& options) const {
  detail::export_model(*state_, folder, options);
}

TableVectors Model::vectors(std::string_view table) const { return detail::table_vectors(*state_, table); }

void Model::check_can_save(const std::filesystem::path& folder) { check_can_save_on({}, folder); }

void Model::check_can_save_on(const distributed::ProcessGroup& group, const std::filesystem::path& folder) {
  detail::check_can_write_model(folder, group);
}

ReadOptions Model::read_options() const {
  ReadOptions options = state_->settings.read;
  options.header.reset();
  options.skip_lines.reset();
  options.skip_bad_lines = false;
  return options;
}

Metrics Model::evaluate(const Paths& files, const std::optional<ReadOptions>& read,
                        const ProgressHandler& progress) const {
  if (files.empty()) detail::fail("there are no files to evaluate on");
  detail::Scorer scorer(state_->task());
  predict_files(*state_, files, read.value_or(read_options()), detail::Purpose::evaluation, {}, progress,
                [&](Examples examples, const Predictions& predictions) {
                  for (std::size_t i = 0; i < examples.size(); ++i)
                    scorer.add(predictions.values[i], detail::example_label(examples[i]),
                               detail::example_weight(examples[i]));
                });
  const Metrics metrics = scorer.finish();
  if (metrics.rows == 0) detail::fail("{} has no rows", detail::display(files.front()));
  return metrics;
}

std::vector<float> Model::predict(const Paths& files, const std::optional<ReadOptions>& read) const {
  std::vector<float> all;
  predict(files, read, {},
          [&](const Predictions& some) { all.insert(all.end(), some.values.begin(), some.values.end()); });
  return all;
}

void Model::predict(const Paths& files, const std::optional<ReadOptions>& read,
                    std::span<const std::string> keep, const std::function<void(const Predictions&)>& consume,
                    const ProgressHandler& progress) const {
  predict_files(*state_, files, read.value_or(read_options()), detail::Purpose::prediction, keep, progress,
                [&](Examples, const Predictions& predictions) { consume(predictions); });
}

const Schema& Model::schema() const { return state_->encoder.schema; }

const Settings& Model::settings() const { return state_->settings; }

const TrainReport& Model::report() const { return state_->report; }

const std::vector<Table>& Model::tables() const { return state_->tables.tables(); }

std::vector<RowFormat> Model::row_formats() const {
  if (state_->is_export()) return state_->row_formats;
  return std::vector(tables().size(), row_format_of(settings().model.precision));
}

std::int64_t Model::dense_parameters() const {
  std::size_t count = 0;
  for (const detail::ParameterBlock& block : state_->network.layout().blocks)
    count += block.rows * block.columns;
  return static_cast<std::int64_t>(count);
}

}  // namespace holdall
