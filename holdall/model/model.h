#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/progress.h"
#include "holdall/distributed/process_group.h"
#include "holdall/embedding/row_format.h"
#include "holdall/embedding/table.h"
#include "holdall/model/report.h"
#include "holdall/model/settings.h"

namespace holdall {

namespace detail {
struct ModelState;
}

/// Predictions for consecutive rows.
struct Predictions {
  /// `[rows, labels]`. The probability of the label's higher value, or for a regression the label itself. NaN
  /// for a bad line that was skipped.
  std::span<const float> values;
  /// `[rows, kept columns]`.
  std::span<const std::string> kept;
};

struct EvaluateOptions {
  /// A column of the files, such as the user. It gives `Metrics::group_auc`.
  std::string group;
  /// Whether to measure `Metrics::importance`, which predicts all rows once more for each column.
  bool importance = false;
};

struct LoadOptions {
  /// The ranks to spread the tables over, however many saved them.
  distributed::ProcessGroup group;
  ShardingOptions sharding;
  /// Predicting does not need it. A model that is loaded without it is saved without it.
  bool optimizer_state = true;
  /// Where the vocabularies of a spread model wait until it predicts. Empty is the system's folder.
  std::filesystem::path temp_dir;
  /// Where its tables go, whichever device trained them. Empty is the CPU, where an export stays.
  std::string device;
  /// Each replaces the model's side file with the same key.
  std::vector<JoinFile> join;
};

struct ExportOptions {
  /// Unset keeps the model's. Rows that would be no smaller as integers than as fp16 become fp16.
  std::optional<RowFormat> precision;
  /// Whether to keep the text of the ids, which only `Model::vectors` needs.
  bool ids = true;
};

/// The values of one table, without the row that rare and unseen ones share.
struct TableVectors {
  /// A bin of numbers goes by its lowest value, and a vector's number by its position from 1. An id is unset
  /// if no run recorded its text.
  std::vector<std::optional<std::string>> ids;
  std::int64_t dim = 0;
  /// `[ids, dim]`.
  std::vector<float> vectors;
  /// `[ids, labels]`. Empty for a model without a linear part.
  std::vector<float> linear_weights;
};

/// A trained model with its schema and vocabularies. It never changes, so threads may share it.
/// If it lies on several ranks, loading, saving, evaluating and predicting are collectives, for one thread at
/// a time: all ranks give the same arguments, and all get the whole result.
class Model {
 public:
  /// Use `train` or `load`.
  explicit Model(std::shared_ptr<detail::ModelState> state) : state_(std::move(state)) {}

  static Model load(const std::filesystem::path& folder);
  static Model load_with(const std::filesystem::path& folder, const LoadOptions& options);
  /// The model appears whole or not at all. It replaces an earlier one, and all other files in the folder
  /// stay.
  void save(const std::filesystem::path& folder) const;
  /// Saves only what predicting needs. Such a model's tables are mapped when it is loaded, and it cannot be
  /// trained. It replaces only an earlier export. This and `vectors` need a model in one process.
  void export_to(const std::filesystem::path& folder, const ExportOptions& options = {}) const;
  /// `table` may also be the name of a column.
  TableVectors vectors(std::string_view table) const;
  /// Throws what `save` would, if the folder is taken or cannot be written.
  static void check_can_save(const std::filesystem::path& folder);
  static void check_can_save_on(const distributed::ProcessGroup& group, const std::filesystem::path& folder);

  /// How files are read unless the caller says otherwise: as in training, but each file's header and titles
  /// are detected, and no bad line is skipped.
  ReadOptions read_options() const;

  /// A recommender is scored on lists of ten.
  Metrics evaluate(const Paths& files, const std::optional<ReadOptions>& read = {},
                   const ProgressHandler& progress = {}, const EvaluateOptions& options = {}) const;

  /// A prediction for each row and label, in order. The files need no label.
  std::vector<float> predict(const Paths& files, const std::optional<ReadOptions>& read = {}) const;
  /// The same as a stream, with the text of the columns in `keep`.
  void predict(const Paths& files, const std::optional<ReadOptions>& read, std::span<const std::string> keep,
               const std::function<void(const Predictions&)>& consume,
               const ProgressHandler& progress = {}) const;

  const Schema& schema() const;
  const Settings& settings() const;
  const TrainReport& report() const;
  const std::vector<Table>& tables() const;
  /// How each table's rows are stored.
  std::vector<RowFormat> row_formats() const;
  std::int64_t dense_parameters() const;

  /// Internal.
  detail::ModelState& state() const { return *state_; }

 private:
  std::shared_ptr<detail::ModelState> state_;
};

}  // namespace holdall
