#include "holdall/model/training/verdict.h"

#include <fmt/format.h>

#include "holdall/base/text.h"
#include "holdall/model/inference/evaluation.h"

namespace holdall::detail {
namespace {

// Fewer rows cannot show that the world has changed.
constexpr std::int64_t kFewestConvincingRows = 50;

// The share of the best constant's loss that a model saves.
double skill(const InferenceModel& model, const ExampleStore& rows, const Metrics& metrics) {
  // The link keeps a probability off 0 and 1.
  auto mean = static_cast<float>(model.objective->score_of(mean_label(model.group, rows)));
  model.objective->link({&mean, 1});
  return 1 - metrics.loss() / evaluate_constant(model, {&rows}, mean).loss();
}

// Why this run's own rows do not make up for the earlier ones, or empty if they do.
std::string doubt_about_own_rows(const InferenceModel& trained, const StartScores& start,
                                 const HeldOut& rows) {
  if (!start.own || rows.valid.size() < kFewestConvincingRows)
    return fmt::format("the {} row(s) held back from this data are too few to speak for it",
                       rows.valid.size());
  if (trained.objective->is_contradicted(*start.own, start.earlier.value_or(*start.own)))
    return "this data's labels contradict what the model has learnt";
  const double usual = start.earlier ? skill(trained, rows.earlier, *start.earlier) : 0;
  const double reached = skill(trained, rows.valid, evaluate(trained, {&rows.valid}).metrics);
  if (reached > 0 && reached >= usual / 2) return "";
  return "this data's own labels are hardly predicted better than by their mean";
}

}  // namespace

StartScores score_start(const InferenceModel& start, const HeldOut& rows, bool has_valid_files) {
  const auto score = [&](const ExampleStore& examples) {
    return examples.size() == 0 ? std::nullopt : std::optional(evaluate(start, {&examples}).metrics);
  };
  StartScores scores{.valid = score(rows.valid), .earlier = score(rows.earlier), .test = score(rows.test)};
  if (!has_valid_files) scores.own = scores.valid;
  if (scores.earlier) scores.valid = evaluate(start, {&rows.valid, &rows.earlier}).metrics;
  return scores;
}

std::string objection_to(const InferenceModel& trained, const Metrics& reached, const StartScores& start,
                         const HeldOut& rows, bool has_valid_files) {
  if (start.valid && reached.loss() >= start.valid->loss())
    return fmt::format("its validation loss is {:.5g}, and training gave {:.5g}", start.valid->loss(),
                       reached.loss());
  if (has_valid_files) return "";
  const double on_earlier = start.earlier ? evaluate(trained, {&rows.earlier}).metrics.loss() : 0;
  if (start.earlier && on_earlier <= start.earlier->loss()) return "";
  const std::string doubt = doubt_about_own_rows(trained, start, rows);
  if (doubt.empty()) return "";
  if (!start.earlier) return "it has no rows from earlier runs to judge by, and " + doubt;
  return fmt::format(
      "training raised the loss on the {} rows that earlier runs held back from {:.5g} to {:.5g}, and {}",
      format_count(rows.earlier.size()), start.earlier->loss(), on_earlier, doubt);
}

}  // namespace holdall::detail
