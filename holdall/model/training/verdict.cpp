#include "holdall/model/training/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include "holdall/base/text.h"
#include "holdall/model/inference/evaluation.h"

namespace holdall::detail {
namespace {

// Fewer rows cannot show that the world has changed.
constexpr std::int64_t kFewestConvincingRows = 50;

// The share of the best constant's loss that a model saves.
double skill(const InferenceModel& model, const ExampleStore& rows, const Metrics& metrics) {
  return 1 - metrics.loss() / evaluate_constant(model, {&rows}, MeanOf::these_rows).loss();
}

// A difference in skill that chance could hardly give. For a classifier it is about 5 in the log likelihood.
double clear_margin(const ExampleStore& rows) { return 8 / static_cast<double>(rows.size()); }

// The least that a model must reach on this run's rows, if all is well with both.
double expected_skill(const InferenceModel& model, const StartScores& start, const HeldOut& rows) {
  return start.earlier ? skill(model, rows.earlier, *start.earlier) / 2 : 0;
}

bool is_any_label_contradicted(const InferenceModel& model, const Metrics& metrics, const Metrics& usual) {
  for (std::size_t label = 0; label < model.labels(); ++label) {
    if (model.objectives[label]->is_contradicted(metrics.by_label()[label], usual.by_label()[label]))
      return true;
  }
  return false;
}

// Why this run's own rows do not speak for it, or empty if they do.
std::string doubt_about_own_rows(const InferenceModel& trained, const StartScores& start, const HeldOut& rows,
                                 Judges judges) {
  if (!start.own || rows.valid.size() < kFewestConvincingRows)
    return fmt::format("the {} row(s) held back from this data are too few to speak for it",
                       rows.valid.size());
  const bool is_contradicted =
      (judges == Judges::own_rows && start.fails == true) ||
      is_any_label_contradicted(trained, *start.own, start.earlier.value_or(*start.own));
  if (is_contradicted && judges != Judges::own_rows_against_the_model)
    return "this data's labels contradict what the model has learnt";
  const double reached = skill(trained, rows.valid, evaluate(trained, {&rows.valid}).metrics);
  if (reached >= std::max(clear_margin(rows.valid), expected_skill(trained, start, rows))) return "";
  return "it does too little better than a constant on the rows held back from this data";
}

}  // namespace

Judges judges_after(std::span<const RejectedDay> days) {
  if (days.size() % 3 != 2) return Judges::held_back;
  return std::ranges::all_of(days.last(2), &RejectedDay::model_failed) ? Judges::own_rows_against_the_model
                                                                       : Judges::own_rows;
}

StartScores score_start(const InferenceModel& start, const HeldOut& rows, Judges judges, bool has_groups) {
  const auto score = [&](const ExampleStore& examples) {
    return examples.size() == 0 ? std::nullopt
                                : std::optional(evaluate(start, {&examples}, has_groups).metrics);
  };
  StartScores scores{.valid = score(rows.valid), .earlier = score(rows.earlier), .test = score(rows.test)};
  if (judges != Judges::valid_files) scores.own = scores.valid;
  if (scores.earlier) scores.valid = evaluate(start, {&rows.valid, &rows.earlier}, has_groups).metrics;
  if (const std::optional<Metrics> own = scores.own; own && rows.valid.size() >= kFewestConvincingRows)
    scores.fails =
        skill(start, rows.valid, *own) < expected_skill(start, scores, rows) - clear_margin(rows.valid) / 2;
  return scores;
}

std::string objection_to(const InferenceModel& trained, const Metrics& reached, const StartScores& start,
                         const HeldOut& rows, Judges judges) {
  if (start.valid && reached.loss() >= start.valid->loss())
    return fmt::format("its validation loss is {:.5g}, and training gave {:.5g}", start.valid->loss(),
                       reached.loss());
  if (judges == Judges::valid_files) return "";
  const double on_earlier = start.earlier ? evaluate(trained, {&rows.earlier}).metrics.loss() : 0;
  if (start.earlier && on_earlier <= start.earlier->loss()) return "";
  const std::string doubt = doubt_about_own_rows(trained, start, rows, judges);
  if (doubt.empty()) return "";
  if (!start.earlier) return "no rows of earlier runs judge the trained one, and " + doubt;
  return fmt::format(
      "training raised the loss on the {} rows that earlier runs held back from {:.5g} to {:.5g}, and {}",
      format_count(rows.earlier.size()), start.earlier->loss(), on_earlier, doubt);
}

}  // namespace holdall::detail
