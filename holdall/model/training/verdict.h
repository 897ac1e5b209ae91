// Internal: whether a run has made its starting model better. docs/nightly.md has the rule and its reasons.
#pragma once

#include <optional>
#include <string>

#include <span>
#include "holdall/data/training/prepare.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/metrics.h"
#include "holdall/model/storage/rejected_days.h"

namespace holdall::detail {

/// Which rows judge a run.
enum class Judges : std::uint8_t {
  valid_files,
  /// Those that it holds back, and those that earlier runs did.
  held_back,
  /// Those that it holds back, as the earlier ones may be what keeps good days out.
  own_rows,
  /// The same, where the model has failed on the last days too, so that it may well be wrong now.
  own_rows_against_the_model
};

/// For a run without validation files, after these days. The earlier rows still judge two days in three, as
/// a small day cannot speak for itself.
Judges judges_after(std::span<const RejectedDay> days);

/// Each is unset where there are no such rows.
struct StartScores {
  /// On all validation rows.
  std::optional<Metrics> valid;
  /// On those that this run holds back, and on those that earlier runs did.
  std::optional<Metrics> own;
  std::optional<Metrics> earlier;
  std::optional<Metrics> test;
  /// Whether it does far worse on this run's rows than it should. Unset if they are too few to tell.
  std::optional<bool> fails;
};

/// These two are collectives of the model's ranks.
StartScores score_start(const InferenceModel& start, const HeldOut& rows, Judges judges, bool has_groups);

/// Why the starting model must stay, or empty if the trained one may replace it. `reached` is how that does
/// on all validation rows.
std::string objection_to(const InferenceModel& trained, const Metrics& reached, const StartScores& start,
                         const HeldOut& rows, Judges judges);

}  // namespace holdall::detail
