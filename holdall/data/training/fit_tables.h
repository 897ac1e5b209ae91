// Internal: vocabularies, bins and scales from the rows that are trained on.
#pragma once

#include "holdall/data/training/holdout.h"
#include "holdall/data/training/label_census.h"
#include "holdall/data/training/prepare.h"

namespace holdall::detail {

struct FitResult {
  /// By label, of all rows, as the same pass sees them.
  std::vector<LabelCensus> labels;
  /// By table.
  std::vector<IdTally> ids;
  /// Whether any id has a factor other than 1.
  bool has_factors = false;
  /// What the next run needs to go on counting.
  AuxiliaryFiles files;
};

/// A collective. If the encoder is an earlier model's, its bins and scales stay, and its vocabularies grow.
FitResult fit_tables(const StoredInput& input, const Holdout& holdout, const PrepareOptions& options,
                     Encoder& encoder);

}  // namespace holdall::detail
