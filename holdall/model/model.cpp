#include "holdall/model/model.h"

#include "holdall/base/fail.h"
#include "holdall/config/fields.h"
#include "holdall/data/row_reader.h"
#include "holdall/model/model_folder.h"
#include "holdall/model/model_state.h"
#include "holdall/model/scorer.h"

namespace holdall {
namespace {

using Consumer = std::function<void(const detail::ExampleBatch&, const Predictions&)>;

void predict_files(const detail::ModelState& model, const Paths& files, const ReadOptions& read,
                   detail::Purpose purpose, std::span<const std::string> keep,
                   const ProgressHandler& progress, const Consumer& consume) {
  config::validate(read);
  detail::ForwardPass pass(model);
  const auto predict_blocks = [&](std::span<detail::RawBlock> blocks) {
    const auto encoded = model.encoder.encode(blocks);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      std::vector<const std::uint32_t*> examples;
      detail::list_examples(encoded[index], examples);
      std::span<const std::string> kept = blocks[index].kept;
      pass.predict(examples, [&](const detail::ExampleBatch& batch, std::span<const float> values) {
        consume(batch, {values, kept.first(values.size() * keep.size())});
        kept = kept.subspan(values.size() * keep.size());
      });
    }
  };
  detail::read_rows(files, read, {model.encoder.schema, purpose, keep, progress, predict_blocks});
}

}  // namespace

Model Model::load(const std::filesystem::path& folder) { return Model(detail::read_model(folder)); }

void Model::save(const std::filesystem::path& folder) const { detail::write_model(*state_, folder); }

void Model::check_can_save(const std::filesystem::path& folder) { detail::check_can_write_model(folder); }

ReadOptions Model::read_options() const {
  ReadOptions options = state_->settings.read;
  options.header.reset();
  return options;
}

Metrics Model::evaluate(const Paths& files, const std::optional<ReadOptions>& read,
                        const ProgressHandler& progress) const {
  if (files.empty()) detail::fail("there are no files to evaluate on");
  detail::Scorer scorer(state_->task());
  predict_files(*state_, files, read.value_or(read_options()), detail::Purpose::evaluation, {}, progress,
                [&](const detail::ExampleBatch& batch, const Predictions& predictions) {
                  for (std::size_t i = 0; i < batch.size(); ++i)
                    scorer.add(predictions.values[i], batch.labels[i], batch.weights[i]);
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
                [&](const detail::ExampleBatch&, const Predictions& predictions) { consume(predictions); });
}

const Schema& Model::schema() const { return state_->encoder.schema; }

const Settings& Model::settings() const { return state_->settings; }

const TrainReport& Model::report() const { return state_->report; }

const std::vector<Table>& Model::tables() const { return state_->tables.tables(); }

std::int64_t Model::dense_parameters() const {
  std::size_t count = 0;
  for (const detail::ParameterBlock& block : state_->network.layout().blocks)
    count += block.rows * block.columns;
  return static_cast<std::int64_t>(count);
}

}  // namespace holdall
