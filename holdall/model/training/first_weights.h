// Internal: the weights that a run begins with, of its own or from an earlier model.
#pragma once

#include <optional>
#include <vector>

#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

/// A model that a run starts from.
struct StartingModel {
  /// `options` are those of the stored model and of the run alike.
  StartingModel(StoredModel its_stored, const ModelOptions& options);

  StoredModel stored;
  /// Preparing the data takes it away.
  Encoder encoder;
  AuxiliaryFiles auxiliary_files;
  std::vector<Feature> features;
  std::vector<Table> tables;
  /// One of these two is null.
  std::unique_ptr<const Network> network;
  std::shared_ptr<const Histories> histories;
};

/// If no training row uses row 0, it stays as it starts, and an unseen value should then add nothing.
void clear_unknown_rows(EmbeddingOperator& tables);

/// The model may have more rows and features. Those change no prediction yet.
void fill_from(const StartingModel& start, const ModelParts& model);

/// Starts anew the rows that evicted ids have left to others.
void restart_reused_rows(InferenceModel& model);

}  // namespace holdall::detail
