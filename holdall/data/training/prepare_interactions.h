// Internal: from a recommender's stored input to its vocabularies and histories.
#pragma once

#include "holdall/data/training/prepare.h"

namespace holdall::detail {

struct StoredLogs {
  StoredInput& train;
  /// These two may be null.
  StoredInput* valid = nullptr;
  StoredInput* test = nullptr;
};

/// A collective. `data` has its encoder, and gets the rest.
void prepare_interactions(const StoredLogs& logs, const PrepareOptions& options, TrainingData& data);

}  // namespace holdall::detail
