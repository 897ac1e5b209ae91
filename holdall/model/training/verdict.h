// Internal: whether a run has made its starting model better. docs/nightly.md has the rule and its reasons.
#pragma once

#include <optional>
#include <string>

#include "holdall/data/training/prepare.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/metrics.h"

namespace holdall::detail {

/// Each is unset where there are no such rows.
struct StartScores {
  /// On all validation rows.
  std::optional<Metrics> valid;
  /// On those that this run holds back, and on those that earlier runs did.
  std::optional<Metrics> own;
  std::optional<Metrics> earlier;
  std::optional<Metrics> test;
};

/// These two are collectives of the model's ranks.
StartScores score_start(const InferenceModel& start, const HeldOut& rows, bool has_valid_files);

/// Why the starting model must stay, or empty if the trained one may replace it. `reached` is how that does
/// on all validation rows.
std::string objection_to(const InferenceModel& trained, const Metrics& reached, const StartScores& start,
                         const HeldOut& rows, bool has_valid_files);

}  // namespace holdall::detail
