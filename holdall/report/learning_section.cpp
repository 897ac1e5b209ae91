#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "holdall/base/text.h"
#include "holdall/report/chart.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall::detail {
namespace {

Series validation_series(const TrainReport& report, const std::function<double(const Metrics&)>& metric) {
  Series series{"Validation", "second"};
  for (const EpochReport& epoch : report.epochs) {
    if (!epoch.valid) continue;
    const double value = metric(*epoch.valid);
    series.points.push_back({static_cast<double>(epoch.epoch), value,
                             fmt::format("Epoch {}: {}", epoch.epoch, format_metric(value))});
  }
  return series;
}

Series test_series(const TrainReport& report, const std::function<double(const Metrics&)>& metric) {
  if (!report.test) return {};
  const double value = metric(*report.test);
  return {
      "Test", "third", {{static_cast<double>(report.best_epoch), value, "Test: " + format_metric(value)}}};
}

// A model without a profile has one point for each epoch.
std::vector<CurvePoint> curve_of(const TrainReport& report) {
  if (!report.profile.curve.empty()) return report.profile.curve;
  std::vector<CurvePoint> curve;
  curve.reserve(report.epochs.size());
  for (const EpochReport& epoch : report.epochs) {
    curve.push_back({static_cast<double>(epoch.epoch), epoch.train_loss,
                     static_cast<double>(report.rows) / epoch.seconds});
  }
  return curve;
}

// The first steps' loss may be so high that it would flatten the rest. True if any were left out.
bool drop_high_start(Series& training, const Series& validation) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Series* series : {&std::as_const(training), &validation}) {
    for (const ChartPoint& point : series->points) {
      low = std::min(low, point.y);
      if (point.x >= 0.3) high = std::max(high, point.y);
    }
  }
  const auto first_kept = std::ranges::find_if(
      training.points, [&](const ChartPoint& point) { return point.x >= 0.3 || point.y <= 2 * high - low; });
  const bool drops = first_kept != training.points.begin();
  training.points.erase(training.points.begin(), first_kept);
  return drops;
}

std::string loss_card(const ModelState& model, std::size_t label) {
  const TrainReport& report = model.report;
  const Schema& schema = model.inference.encoder.schema;
  // Training's loss is of all labels together.
  Series training =
      schema.label_count() == 1 ? curve_series(report, "Training", &CurvePoint::train_loss) : Series();
  const auto loss = [&](const Metrics& its) { return its.by_label()[label].loss(); };
  const Series validation = validation_series(report, loss);
  std::string note = "Lower is better.";
  if (drop_high_start(training, validation)) note += " The first steps lie above the chart.";
  const char* const name = schema.label_at(label).task == Task::regression ? "RMSE" : "Log loss";
  return card(title_for(name, schema, label), note,
              draw({.x_label = "epoch",
                    .y_label = name,
                    .series = {training, validation, test_series(report, loss)},
                    .kept_epoch = report.best_epoch}));
}

std::string auc_card(const ModelState& model, std::size_t label) {
  const TrainReport& report = model.report;
  const auto auc = [&](const Metrics& its) { return its.by_label()[label].auc; };
  return card(title_for("AUC", model.inference.encoder.schema, label),
              "The chance that a positive row outranks a negative one.",
              draw({.x_label = "epoch",
                    .y_label = "AUC",
                    .series = {validation_series(report, auc), test_series(report, auc)},
                    .kept_epoch = report.best_epoch,
                    .when_empty = "This needs validation or test rows of both classes."}));
}

std::string ranking_cards(const TrainReport& report) {
  const auto ndcg = [](const Metrics& its) { return its.ranking.value_or(RankingMetrics()).lists.ndcg; };
  Series popular = validation_series(
      report, [](const Metrics& its) { return its.ranking.value_or(RankingMetrics()).popular.ndcg; });
  popular = {"Popular items", "first", popular.points};
  return card("NDCG@10", "Higher is better.",
              draw({.x_label = "epoch",
                    .y_label = "NDCG@10",
                    .series = {popular, validation_series(report, ndcg), test_series(report, ndcg)},
                    .kept_epoch = report.best_epoch,
                    .when_empty = "This needs validation or test rows."})) +
         card("Softmax loss", "Of the training steps. Lower is better.",
              draw({.x_label = "epoch",
                    .y_label = "loss",
                    .series = {curve_series(report, "Training", &CurvePoint::train_loss)},
                    .kept_epoch = report.best_epoch}));
}

}  // namespace

Series curve_series(const TrainReport& report, const char* name, double CurvePoint::* value) {
  Series series{name, "first"};
  for (const CurvePoint& point : curve_of(report)) series.points.push_back({point.epoch, point.*value});
  return series;
}

std::string learning_section(const ModelState& model) {
  std::string cards = heading("Learning");
  if (model.inference.tower) return cards + ranking_cards(model.report);
  const Schema& schema = model.inference.encoder.schema;
  for (std::size_t label = 0; label < schema.label_count(); ++label) {
    cards += loss_card(model, label);
    if (schema.label_at(label).task != Task::regression) cards += auc_card(model, label);
  }
  return cards;
}

}  // namespace holdall::detail
