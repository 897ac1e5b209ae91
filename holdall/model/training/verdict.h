// Internal: whether a run has made its starting model better. docs/nightly.md has the rule and its reasons.
#pragma once

#include <optional>
#include <string>

#include "holdall/data/training/prepare.h"
#include "holdall/model/inference/inference_model.h"
#include "holdall/model/metrics.h"

namespace holdall::detail {

/// Which rows judge a run.
enum class Judges : std::uint8_t {
  valid_files,
  /// Those that it holds back, and those that earlier runs did.
  held_back,
  /// Those that it holds back, as the model has failed on the days before it too.
  own_rows
};

/// For a run without validation files, after so many days in a row that its starting model has failed on.
/// Days that are too small to speak for themselves still get their turn with the earlier rows.
inline Judges judges_after(std::size_t failed_days) {
  return failed_days % 3 == 2 ? Judges::own_rows : Judges::held_back;
}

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
StartScores score_start(const InferenceModel& start, const HeldOut& rows, Judges judges);

/// Why the starting model must stay, or empty if the trained one may replace it. `reached` is how that does
/// on all validation rows.
std::string objection_to(const InferenceModel& trained, const Metrics& reached, const StartScores& start,
                         const HeldOut& rows, Judges judges);

}  // namespace holdall::detail
