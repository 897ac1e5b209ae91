#include "holdall/model/model.h"

#include "holdall/base/fail.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/prediction.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/recommender.h"
#include "holdall/model/storage/model_export.h"
#include "holdall/model/storage/model_files.h"
#include "holdall/model/storage/model_saving.h"

namespace holdall {

Model Model::load(const std::filesystem::path& folder) { return load_with(folder, {}); }

Model Model::load_with(const std::filesystem::path& folder, const LoadOptions& options) {
  return Model(detail::read_model(folder, options));
}

void Model::save(const std::filesystem::path& folder) const {
  if (state_->inference.is_export()) return export_to(folder);
  detail::save_model(state_->inference.group, folder, [&](const std::filesystem::path& staged) {
    detail::write_model_files(state_->parts(), staged);
  });
}

void Model::export_to(const std::filesystem::path& folder, const ExportOptions& options) const {
  detail::export_model(state_->parts(), folder, options);
}

TableVectors Model::vectors(std::string_view table) const {
  return detail::table_vectors(state_->inference, table);
}

void Model::check_can_save(const std::filesystem::path& folder) { check_can_save_on({}, folder); }

void Model::check_can_save_on(const distributed::ProcessGroup& group, const std::filesystem::path& folder) {
  detail::save_model(group, folder, {});
}

ReadOptions Model::read_options() const { return detail::read_options_after_training(state_->settings.read); }

Metrics Model::evaluate(const Paths& files, const std::optional<ReadOptions>& read,
                        const ProgressHandler& progress, const EvaluateOptions& options) const {
  if (schema().is_recommender() && (options.importance || !options.group.empty()))
    detail::fail(
        "groups and importance are for a model that predicts a label, and this one is a recommender");
  if (schema().is_recommender())
    return Recommender(*this).evaluate(files, kDefaultListLength, {}, read, progress);
  return detail::evaluate_inputs(state_->inference, detail::inputs_of(files), read.value_or(read_options()),
                                 progress, options);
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
  detail::predict_inputs(state_->inference, detail::inputs_of(files), read.value_or(read_options()), keep,
                         consume, progress);
}

const Schema& Model::schema() const { return state_->inference.encoder.schema; }

const Settings& Model::settings() const { return state_->settings; }

const TrainReport& Model::report() const { return state_->report; }

const std::vector<Table>& Model::tables() const { return state_->inference.tables.tables(); }

std::vector<RowFormat> Model::row_formats() const {
  if (state_->inference.is_export()) return state_->inference.row_formats;
  return std::vector(tables().size(), row_format_of(settings().model.precision));
}

std::int64_t Model::dense_parameters() const {
  std::size_t count = 0;
  for (const detail::ParameterBlock& block : state_->inference.layout().blocks)
    count += block.rows * block.columns;
  return static_cast<std::int64_t>(count);
}

}  // namespace holdall
